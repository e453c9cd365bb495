"""The reference implementation: every model in plain Python, written to match its formula.

It needs no server, computes its own statistics and shares no code with the rest of lmir_es.

    from lmir_es import reference

    docs = reference.Collection({"a": ["tea", "tea", "cup"], "b": ["tea", "pot"]})
    query = docs.query(["tea"])
    reference.search(docs, query, lambda d: reference.dirichlet(docs, query, d, mu=10))

Functions are named after their formulas, and variables follow the literature: `c` is a collection,
`q` a query, `d` a document id, `t` a term and `n` the number of documents. `tf`, `qtf`, `df` and
`cf` are a term's frequency in a document, in the query, in documents and in the collection.
`k1` and `b` are BM25's saturation and length normalization. `mu` is the Dirichlet prior, and
`lambda_` the weight of the collection model. `relevant` has the ids of relevant documents.
`length` replaces the token count where the engine counts tokens at the same position once.
"""

from lmir_es.reference.auto import Auto, rescore_window
from lmir_es.reference.collection import Collection, ranked, search
from lmir_es.reference.dependence import sdm
from lmir_es.reference.engine import engine_bm25, engine_dirichlet, engine_jm, stored_length
from lmir_es.reference.feedback import (
    feedback_weights,
    interpolate,
    kl_terms,
    mixture_model,
    offer_terms,
    relevance_model,
    rm3_terms,
)
from lmir_es.reference.fusion import combsum, rrf
from lmir_es.reference.positions import Field
from lmir_es.reference.query_words import Text
from lmir_es.reference.textbook import (
    bim,
    bm25,
    bm25f,
    dirichlet,
    field_mixture,
    jm,
    kl,
    leave_one_out,
    mle,
    query_model,
    two_stage,
)
from lmir_es.reference.window import WindowQuery, compute_window_features, embed_hit

__all__ = [
    "Auto",
    "Collection",
    "Field",
    "Text",
    "WindowQuery",
    "bim",
    "bm25",
    "bm25f",
    "combsum",
    "compute_window_features",
    "dirichlet",
    "embed_hit",
    "engine_bm25",
    "engine_dirichlet",
    "engine_jm",
    "feedback_weights",
    "field_mixture",
    "interpolate",
    "jm",
    "kl",
    "kl_terms",
    "leave_one_out",
    "mixture_model",
    "mle",
    "offer_terms",
    "query_model",
    "ranked",
    "relevance_model",
    "rescore_window",
    "rm3_terms",
    "rrf",
    "sdm",
    "search",
    "stored_length",
    "two_stage",
]

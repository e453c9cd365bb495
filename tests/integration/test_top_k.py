"""Every top-k strategy returns the reference ranking, on every kind of index."""

import math
import os
import random
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es import reference
from lmir_es.collection import hits
from lmir_es.diagnostics.expected import ReferenceRanker
from lmir_es.diagnostics.verification import ENGINE_TOLERANCE, compare_rankings
from lmir_es.retrieval import bounds, exhaustive, from_vectors, rescore_window
from lmir_es.transport.encoding import encode_json
from tests.fixtures import IndexSandbox
from tests.integration.test_properties import scoring_specs
from tests.support.scores import assert_matches_reference, create_reference_scorer, get_scored_ids

WORDS = [f"w{n}" for n in range(120)]
WHITESPACE_FIELD = {"type": "text", "analyzer": "whitespace"}
SIMILARITIES = {
    "similarity": {
        "steep": {"type": "BM25", "k1": 0.5, "b": 1},
        "flat": {"type": "BM25", "k1": 2, "b": 0},
        "smoothed": {"type": "LMDirichlet", "mu": 200},
    }
}
# A kind with field options is created without lmir_es. On Elasticsearch, no kind is scripted.
INDEX_KINDS = {
    "ours": {},
    "ours, shards, deletions": {"shards": 3, "deletions": True},
    "unscripted": {"scripted": False},
    "unscripted, shards, deletions": {"scripted": False, "shards": 3, "deletions": True},
    "foreign": {"text": {}},
    "foreign, shards, deletions": {"text": {"similarity": "steep"}, "shards": 3, "deletions": True},
    "foreign, no lengths": {"text": {"similarity": "flat"}, "title": {"norms": False}},
    "foreign, no positions": {"text": {"index_options": "freqs"}},
    "foreign, no BM25": {"text": {"similarity": "smoothed"}, "title": {"similarity": "boolean"}},
}


def generate_text(rng, word_count):
    return " ".join(rng.choices(WORDS, [1 / (n + 1) for n in range(len(WORDS))], k=word_count))


def generate_documents(rng, document_count):
    return {
        f"d{n}": {
            "title": generate_text(rng, rng.choice([0, 2, 5])),
            "text": generate_text(rng, int(rng.lognormvariate(3, 1.1))),
        }
        for n in range(document_count)
    }


class TopKCorpus(NamedTuple):
    lmir_index: lmir_es.Index
    ids: list
    reference_ranker: ReferenceRanker
    has_positions: bool

    def _repr_pretty_(self, printer, cycle):  # omits the documents from Hypothesis reports
        printer.text(repr(self.lmir_index))


def disable_scripted_similarity(sandbox, index_name):
    if "opensearch" in sandbox.cluster.engine().lower():
        sandbox.request_json(
            "PUT",
            f"{index_name}/_settings",
            {"index.search.concurrent_segment_search.mode": "auto"},
        )


def create_corpus(sandbox, *, text=None, title=None, shards=1, deletions=False, scripted=True):
    documents = generate_documents(random.Random(shards), 700)
    if text is None:
        index_name = sandbox.create_index(documents, shards=shards).name
        if not scripted:
            disable_scripted_similarity(sandbox, index_name)
    else:
        properties = {"text": WHITESPACE_FIELD | text, "title": WHITESPACE_FIELD | (title or {})}
        index_name = sandbox.create_plain_index(
            properties, documents, SIMILARITIES | {"number_of_shards": shards}
        )
    if deletions:
        deleted_ids = [f"d{n}" for n in range(0, 700, 6)]
        sandbox.delete_documents(index_name, deleted_ids)
        documents = {id_: document for id_, document in documents.items() if id_ not in deleted_ids}
    texts, titles = (
        {id_: document[key] for id_, document in documents.items()} for key in ("text", "title")
    )
    reference_ranker = create_reference_scorer(texts, titles)
    if text is not None:
        fields = create_reference_scorer(texts).fields | {"title": reference_ranker.fields["title"]}
        reference_ranker = ReferenceRanker(fields, "text")
    has_positions = "index_options" not in (text or {})
    return TopKCorpus(
        sandbox.cluster.index(index_name), list(documents), reference_ranker, has_positions
    )


@pytest.fixture(scope="module", params=INDEX_KINDS)
def corpus(request, server_url):
    with IndexSandbox(server_url) as sandbox:
        yield create_corpus(sandbox, **INDEX_KINDS[request.param])


def force_rescore_window():
    """Return a context in which even a small index is searched through a rescore window."""
    return mock.patch.object(rescore_window, "MATCHES_PER_RESCORED", 0.01)


common_specs = st.sampled_from(
    [
        *(
            "bm25",
            "dirichlet",
            "jm",
            "kl",
            "dirichlet(mu=30)",
            "two-stage(mu=50)",
            "jm(lambda=0.8)",
        ),
        *("bm25(k1=0.6,b=0.4)", "bm25(k1=2,b=0.9)", "bm25(title:3,text:1)", "rm3", "bm25+rm3"),
    ]
)
weighted_queries = st.dictionaries(
    st.sampled_from(WORDS[:50]), st.sampled_from([1, 1, 2, 0.25]), min_size=1, max_size=5
)


@settings(max_examples=int(os.environ.get("LMIR_ES_TEST_EXAMPLES", 30)))
@given(
    model=st.one_of(common_specs, scoring_specs),
    query=weighted_queries,
    k=st.sampled_from([1, 3, 10, 40]),
)
def test_top_k_matches_exhaustive_scoring(corpus, model, query, k):
    with force_rescore_window():
        ranking = corpus.lmir_index.search(query, model, k)
    assert_matches_reference(ranking, corpus.reference_ranker, query, k)


@pytest.mark.parametrize(
    ("kind", "model"), [("ours", "bm25"), ("ours", "dirichlet"), ("foreign", "bm25(k1=0.6,b=0.4)")]
)
@pytest.mark.needs_module("lang-painless")
def test_default_threshold_uses_a_rescore_window_only_with_many_matches(
    default_sandbox, monkeypatch, kind, model
):
    rng = random.Random(3)
    texts = {
        f"d{n}": "frequent " * rng.randint(1, 4)
        + "rare " * (n < 400)
        + generate_text(rng, rng.randint(1, 60))
        for n in range(1500)
    }
    if kind == "foreign":
        index_name = default_sandbox.create_plain_index(
            {"text": WHITESPACE_FIELD}, {id_: {"text": text} for id_, text in texts.items()}
        )
    else:
        index_name = default_sandbox.create_index(texts).name
    index, reference_ranker = (
        default_sandbox.cluster.index(index_name),
        create_reference_scorer(texts),
    )
    search = mock.Mock(wraps=hits.run_search)
    monkeypatch.setattr(hits, "run_search", search)
    for query, uses_window in (("rare", False), ("frequent", True)):
        search.reset_mock()
        assert_matches_reference(index.search(query, model), reference_ranker, query, 10)
        assert any("rescore" in call.args[0].body for call in search.call_args_list) == uses_window


@pytest.mark.parametrize("model", ["sdm", "sdm(mu=20,window=3)", "sdm(title:1,text:1)"])
def test_sdm_top_k_matches_exhaustive_reranking(corpus, model):
    if not corpus.has_positions:
        pytest.skip("phrases need positions")
    for query in ("w3 w1", "w20 w0 w7"):
        exhaustive_ranking = corpus.lmir_index.rerank(query, corpus.ids, model)
        with force_rescore_window():
            ranking = corpus.lmir_index.search(query, model, 5)
        assert ranking.proven
        assert (
            compare_rankings(
                get_scored_ids(ranking), get_scored_ids(exhaustive_ranking), 5, ENGINE_TOLERANCE
            )[1]
            is None
        )


@pytest.fixture(scope="module")
def synonym_corpus(default_server_url):
    analysis = {
        "filter": {"same": {"type": "synonym_graph", "synonyms": ["w4, w9, w1 w2"]}},
        "analyzer": {"wider": {"tokenizer": "whitespace", "filter": ["same"]}},
    }
    field_mapping, documents = (
        WHITESPACE_FIELD | {"search_analyzer": "wider"},
        generate_documents(random.Random(2), 600),
    )
    with IndexSandbox(default_server_url) as sandbox:
        index_name = sandbox.create_plain_index(
            {"text": field_mapping, "title": field_mapping}, documents, {"analysis": analysis}
        )
        yield sandbox.cluster.index(index_name), list(documents)


@pytest.mark.parametrize("model", ["bm25", "jm", "dirichlet", "bim", "bm25(title:2,text:1)"])
@force_rescore_window()
def test_top_k_with_analyzer_synonyms_matches_exhaustive_reranking(synonym_corpus, model):
    index, ids = synonym_corpus
    exhaustive_ranking = index.rerank("w9 w15", ids, model)
    ranking = index.search("w9 w15", model, 5)
    assert ranking.proven
    assert (
        compare_rankings(
            get_scored_ids(ranking), get_scored_ids(exhaustive_ranking), 5, ENGINE_TOLERANCE
        )[1]
        is None
    )
    assert len(index.search("w9", "engine-bm25", 600)) == len(index.search("w9", "bm25", 600))


@pytest.fixture
def vector_fetch_counts(monkeypatch):
    counts, fetch_term_vectors = [], from_vectors.fetch_term_vectors

    def record_fetch(context, fields, candidates, patterns):
        counts.append(len(candidates))
        return fetch_term_vectors(context, fields, candidates, patterns)

    monkeypatch.setattr(from_vectors, "fetch_term_vectors", record_fetch)
    return counts


@pytest.mark.parametrize("kind", ["ours", "unscripted", "foreign"])
@force_rescore_window()
@pytest.mark.needs_module("lang-painless")
def test_common_models_avoid_exhaustive_scoring_and_fetch_few_term_vectors(
    default_sandbox, monkeypatch, vector_fetch_counts, kind
):
    corpus = create_corpus(default_sandbox, **INDEX_KINDS[kind])
    monkeypatch.delattr(exhaustive, "fetch_ranked_hits")
    monkeypatch.delattr(exhaustive, "fetch_leading_hits")
    for model in ("bm25", "jm", "dirichlet", "bm25(k1=0.6,b=0.5)", "bm25(title:2,text:1)"):
        vector_fetch_counts.clear()
        query = "w0 w11 w30"
        assert_matches_reference(
            corpus.lmir_index.search(query, model), corpus.reference_ranker, query, 10
        )
        assert sum(vector_fetch_counts) <= (40 if kind == "foreign" else 0), model


@pytest.mark.parametrize("kind", ["ours", "ours, shards, deletions"])
@force_rescore_window()
def test_bound_includes_common_terms_at_the_rescore_window_limit(
    default_sandbox, monkeypatch, kind
):
    if "opensearch" not in default_sandbox.cluster.engine().lower():
        pytest.skip("only OpenSearch indices have the scripted similarity")
    corpus = create_corpus(default_sandbox, **INDEX_KINDS[kind])
    default_sandbox.request_json(
        "PUT", f"{corpus.lmir_index.name}/_settings", {"index.max_rescore_window": 250}
    )
    index = lmir_es.connect(default_sandbox.url).index(corpus.lmir_index.name)
    # Omit common terms even in this small index, so that the first bound is too loose.
    monkeypatch.setattr(bounds, "_COMMON_DF_PER_HIT", 5)
    monkeypatch.setattr(bounds, "_MAX_OMITTED_FRACTION", 5)
    monkeypatch.delattr(exhaustive, "fetch_ranked_hits")
    estimates = []

    def record_estimate(*arguments):
        estimates.append(arguments[-1])
        return bounds.build_bound_query(*arguments)

    monkeypatch.setattr(rescore_window, "build_bound_query", record_estimate)
    for rare_term in WORDS[30:40]:
        query = {"w0": 0.5, "w1": 0.5, rare_term: 1}
        assert_matches_reference(
            index.search(query, "dirichlet"), corpus.reference_ranker, query, 10
        )
    assert {estimate.omits_common_terms for estimate in estimates} == {True, False}


def test_large_tie_is_broken_by_id_without_fetching_all_term_vectors(
    default_sandbox, vector_fetch_counts
):
    texts = {f"d{n}": "lamp shade" for n in range(4000)} | {"other": "rug"}
    index_name = default_sandbox.create_plain_index(
        {"text": WHITESPACE_FIELD}, {id_: {"text": text} for id_, text in texts.items()}
    )
    for model in ("bm25", "bim"):
        ranking = default_sandbox.cluster.index(index_name).search("lamp", model, 3)
        assert (ranking.ids, ranking.proven) == (["d999", "d998", "d997"], True)
    assert sum(vector_fetch_counts) < 1000


def test_budget_limits_term_vector_fetches_and_marks_the_ranking_unproven(
    default_sandbox, vector_fetch_counts
):
    index_name = default_sandbox.create_plain_index(
        {"text": WHITESPACE_FIELD}, {f"d{n}": {"text": "lamp"} for n in range(400)}
    )
    ranking = default_sandbox.cluster.index(index_name, budget=50).search("lamp", "bm25", 3)
    assert (len(ranking), ranking.proven) == (3, False)
    assert sum(vector_fetch_counts) <= 50


class LongestDocumentModel(lmir_es.Model):
    """Prefers long documents with a low `tf`, which the engine ranks last."""

    name = "longest"

    def score(self, tf, length, term):
        return np.log(length) / tf


@pytest.mark.parametrize("kind", ["ours", "foreign"])
def test_top_k_is_exact_for_a_custom_model_without_bounds(default_sandbox, kind):
    corpus = create_corpus(default_sandbox, **INDEX_KINDS[kind])
    text_field = corpus.reference_ranker.fields["text"]
    expected = {
        id_: math.log(text_field.length[id_]) / text_field.tf[id_]["w2"]
        for id_ in text_field.find_matches({"w2": 1})
    }
    ranking = corpus.lmir_index.search("w2", LongestDocumentModel(), 5)
    assert ranking.proven
    assert compare_rankings(get_scored_ids(ranking), reference.ranked(expected), 5, 1e-9)[1] is None


@pytest.mark.parametrize(
    ("similarity_name", "model", "new_similarity"),
    [
        ("steep", "bm25(k1=0.5,b=1)", {"type": "BM25", "k1": 3, "b": 0.2}),
        ("smoothed", "dirichlet(mu=200)", {"type": "LMDirichlet", "mu": 90_000}),
    ],
)
def test_top_k_is_exact_after_a_similarity_change(
    default_sandbox, similarity_name, model, new_similarity
):
    corpus = create_corpus(
        default_sandbox, text={"similarity": similarity_name, "index_options": "freqs"}
    )
    index = corpus.lmir_index
    assert_matches_reference(index.search("w1 w8", model), corpus.reference_ranker, "w1 w8", 10)
    default_sandbox.request_json("POST", f"{index.name}/_close")
    default_sandbox.request_json(
        "PUT", f"{index.name}/_settings", {"similarity": {similarity_name: new_similarity}}
    )
    default_sandbox.request_json("POST", f"{index.name}/_open")
    assert_matches_reference(index.search("w1 w8", model), corpus.reference_ranker, "w1 w8", 10)


@pytest.mark.parametrize("kind", ["ours", "foreign"])
@pytest.mark.parametrize("k", [150, 1000])
@pytest.mark.parametrize("setting", ["max_result_window", "max_rescore_window"])
@force_rescore_window()
def test_ranking_is_complete_when_k_exceeds_the_window_setting(default_sandbox, kind, k, setting):
    corpus = create_corpus(default_sandbox, **INDEX_KINDS[kind])
    stale_index = corpus.lmir_index
    stale_index.search("w0", "bm25")
    default_sandbox.request_json("PUT", f"{stale_index.name}/_settings", {f"index.{setting}": 100})
    for index in (stale_index, lmir_es.connect(default_sandbox.url).index(stale_index.name)):
        for model in ("dirichlet", "bim"):
            assert_matches_reference(
                index.search("w0 w5", model, k), corpus.reference_ranker, "w0 w5", k
            )
    assert len(index.rerank("w0", corpus.ids, "bm25")) == len(corpus.ids)
    search_stats = default_sandbox.request_json("GET", f"{index.name}/_stats/search")["_all"][
        "total"
    ]["search"]
    assert search_stats["scroll_current"] == 0


@pytest.mark.parametrize("kind", ["ours", "unscripted", "foreign"])
@force_rescore_window()
def test_very_long_hits_need_few_searches(default_sandbox, kind):
    rng = random.Random(5)
    texts = {f"d{n}": generate_text(rng, 12) for n in range(600)}
    # More occurrences than `intervals` can count, and thousands of other terms.
    texts |= {f"book{n}": "w7 " * 2100 * n + " ".join(map(str, range(5000))) for n in (1, 2, 3)}
    if kind == "foreign":
        index_name = default_sandbox.create_plain_index(
            {"text": WHITESPACE_FIELD}, {id_: {"text": text} for id_, text in texts.items()}
        )
    else:
        index_name = default_sandbox.create_index(texts).name
    if kind == "unscripted":
        disable_scripted_similarity(default_sandbox, index_name)
    default_sandbox.request_json("DELETE", f"{index_name}/_doc/d1?refresh")
    del texts["d1"]
    index, reference_ranker = (
        default_sandbox.cluster.index(index_name),
        create_reference_scorer(texts),
    )
    for model in ("bm25", "dirichlet", "jm", "bm25+rm3"):
        assert_matches_reference(index.search("w7 w1", model), reference_ranker, "w7 w1", 10)
    index.search("w7 w1 w3 w9")
    search_stats = default_sandbox.request_json("GET", f"{index_name}/_stats/search")["_all"][
        "total"
    ]["search"]
    assert search_stats["query_total"] < 100


@pytest.mark.parametrize("model", ["dirichlet", "bm25(idf=rsj)", "jm(title:1,text:1)"])
@pytest.mark.needs_module("lang-painless")
def test_request_size_is_linear_in_the_term_count(default_sandbox, monkeypatch, model):
    texts = {
        f"d{n}": " ".join(["all", *(f"t{term_number}" for term_number in range(n, 8000, 20))])
        for n in range(20)
    }
    index, request_sizes, run_search = default_sandbox.create_index(texts), [], hits.run_search
    monkeypatch.setattr(
        hits,
        "run_search",
        lambda request: request_sizes.append(len(encode_json(request.body))) or run_search(request),
    )
    total_sizes = []
    for term_count in (1000, 8000):
        request_sizes.clear()
        query = " ".join(["all", *(f"t{term_number}" for term_number in range(term_count - 7))])
        assert_matches_reference(
            index.search(query, model, 5), create_reference_scorer(texts), query, 5
        )
        total_sizes.append(sum(request_sizes))
    assert total_sizes[1] < 9 * total_sizes[0]

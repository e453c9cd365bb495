"""On random corpora, the cluster, the reranker and the reference agree."""

import os
import random
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es import reference
from lmir_es.diagnostics.verification import PYTHON_TOLERANCE, compare_rankings
from lmir_es.pipeline.spec import parse_spec
from lmir_es.retrieval import rescore_window
from tests.fixtures import IndexSandbox
from tests.support.scores import (
    assert_matches_reference,
    create_reference_query,
    create_reference_scorer,
    get_scored_ids,
)

WORDS = [f"w{n}" for n in range(40)]


def generate_text(rng, word_count):
    return " ".join(rng.choices(WORDS, [1 / (n + 1) for n in range(len(WORDS))], k=word_count))


def generate_documents(rng, document_count):
    lengths = [0, 1, 2, 3, 5, 8, 20, 41, 45, 97, 103, 400]
    return {
        f"d{n}": {
            "title": generate_text(rng, rng.choice([0, 0, 2, 5])),
            "text": [
                generate_text(rng, rng.choice(lengths)) for _ in range(rng.choice([1, 1, 1, 3]))
            ],
            "group": n % 3,
        }
        for n in range(document_count)
    }


def build_log_scale_strategy(min_exponent, max_exponent):
    return st.floats(min_exponent, max_exponent).map(lambda exponent: float(f"{10**exponent:.3g}"))


mixture_weights = st.one_of(
    st.floats(0.01, 0.99).map(lambda x: round(x, 2)), st.just(1), build_log_scale_strategy(-12, 0)
)
mu_values = st.one_of(build_log_scale_strategy(0, 4), build_log_scale_strategy(-12, 12))
field_weights = st.sampled_from(["", "", "", "title:3,text:1,", "title:0.5,"])
k1_values = st.one_of(st.just(0), build_log_scale_strategy(-1, 1), build_log_scale_strategy(-6, 6))
scoring_specs = st.one_of(
    st.just("mle"),
    st.builds("dirichlet({}mu={})".format, field_weights, mu_values),
    st.builds("jm({}lambda={})".format, field_weights, mixture_weights),
    st.builds("two-stage({}mu={},lambda={})".format, field_weights, mu_values, mixture_weights),
    st.builds(
        "kl({}mu={},smoothing={})".format, field_weights, mu_values, st.sampled_from([0, 0.3])
    ),
    st.builds(
        "bm25({}k1={},b={},idf={})".format,
        field_weights,
        k1_values,
        st.sampled_from([0, 0.4, 1]),
        st.sampled_from(["lucene", "rsj"]),
    ),
    st.builds("bim(smoothing={})".format, build_log_scale_strategy(-3, 3)),
)
feedback_specs = st.one_of(
    st.sampled_from(["bim+rsj", "bm25+rsj(terms=3)", "rm3(max_df=0.5)"]),
    st.builds(
        "{}+{}(docs={},terms={},weight={})".format,
        st.sampled_from(
            ["bm25", "dirichlet(mu=50)", "kl", "jm(title:1,text:2)", "bm25(title:2,text:1)"]
        ),
        st.sampled_from(["rm3", "kld", "mixture"]),
        st.integers(1, 12),
        st.integers(1, 30),
        st.sampled_from([0, 0.4, 1]),
    ),
)
weighted_queries = st.dictionaries(
    st.sampled_from([*WORDS, "unseen"]),
    st.sampled_from([1, 1, 2, 0.25, 30]),
    min_size=1,
    max_size=6,
)


class IndexedCorpus(NamedTuple):
    lmir_index: lmir_es.Index
    documents: dict
    reference_ranker: object

    def _repr_pretty_(self, printer, cycle):  # omits the documents from Hypothesis reports
        printer.text(repr(self.lmir_index))


@pytest.fixture(scope="module", params=[(1, False), (5, False), (1, True), (5, True)], ids=str)
def corpus(request, server_url):
    """With `has_updates`, another client has overwritten, added and deleted documents."""
    shards, has_updates = request.param
    rng = random.Random(shards)
    documents = generate_documents(rng, 500)
    with IndexSandbox(server_url) as sandbox:
        index = sandbox.create_index(dict(list(documents.items())[:300]), shards=shards)
        sandbox.cluster.load(index.name, dict(list(documents.items())[300:]))
        for number, document in enumerate(
            generate_documents(rng, 15 if has_updates else 0).values()
        ):
            documents[f"d{number * 40}"] = document
            sandbox.request_json("PUT", f"{index.name}/_doc/d{number * 40}", document)
            del documents[f"d{number * 7 + 1}"]
            sandbox.request_json("DELETE", f"{index.name}/_doc/d{number * 7 + 1}")
        sandbox.request_json("POST", f"{index.name}/_refresh")
        field_texts = (
            {id_: fields[key] for id_, fields in documents.items()} for key in ("text", "title")
        )
        yield IndexedCorpus(index, documents, create_reference_scorer(*field_texts))


@settings(max_examples=int(os.environ.get("LMIR_ES_TEST_EXAMPLES", 100)))
@given(
    model=st.one_of(scoring_specs, feedback_specs),
    query=weighted_queries,
    k=st.sampled_from([1, 3, 10, 60, 1000]),
    data=st.data(),
)
def test_search_rerank_and_explain_match_the_reference(corpus, model, query, k, data):
    index, documents, reference_ranker = corpus
    group = data.draw(st.sampled_from([None, None, 1]))
    allowed_ids = [id_ for id_, document in documents.items() if group in (None, document["group"])]
    relevant = []
    if model.startswith(("bim", "bm25", "auto")) or "+" in model:
        relevant = data.draw(st.lists(st.sampled_from(allowed_ids), max_size=3, unique=True))
    options = {"relevant": relevant, "where": {} if group is None else {"group": group}}

    with pytest.MonkeyPatch.context() as patch:
        # 0.01 forces a rescore window on this small corpus; 1e9 forces exhaustive scoring.
        patch.setattr(
            rescore_window, "MATCHES_PER_RESCORED", data.draw(st.sampled_from([0.01, 1e9]))
        )
        ranking = index.search(query, model, k, **options)
    assert ranking.path == "cluster" or not index._cache.schema.get_field("text").length_field
    assert_matches_reference(
        ranking, reference_ranker, query, k, relevant=relevant, candidate_ids=set(allowed_ids)
    )
    if not ranking:
        return

    candidate_ids = list(dict.fromkeys(ranking.ids[:20] + allowed_ids[:10]))
    texts = create_reference_query(query, ranking.corrections)
    score = reference_ranker.build_scorer(
        parse_spec(model), texts, relevant, set(candidate_ids), set(allowed_ids)
    ).score
    expected = reference.ranked({id_: score(id_) for id_ in candidate_ids})
    reranked = index.rerank(query, candidate_ids, model, **options)
    assert (
        compare_rankings(get_scored_ids(reranked), expected, len(candidate_ids), PYTHON_TOLERANCE)[
            1
        ]
        is None
    )
    explanation = index.explain(query, ranking[0], model, **options)
    assert explanation.score == pytest.approx(ranking[0].score, rel=1e-5, abs=1e-5)
    contributions = [*(term.share for term in explanation.terms), *explanation.signals.values()]
    assert sum(contributions) == pytest.approx(explanation.score)


@pytest.mark.needs_module("lang-painless")
def test_verify_passes_on_every_execution_path(corpus):
    verification = lmir_es.verify(corpus[0], sample=2)
    assert [check for check in verification.checks if check.problem] == []
    assert {check.path for check in verification.checks} == {
        "engine",
        "cluster",
        "reranker",
        "fusion",
        "window",
    }


@pytest.mark.needs_module("lang-painless")
def test_scripted_similarity_is_disabled_under_concurrent_segment_search(sandbox):
    index = sandbox.create_index({"a": "tea tea", "b": "tea cup"})
    sandbox.request_json(
        "PUT", f"{index.name}/_settings", {"index.search.concurrent_segment_search.mode": "all"}
    )
    reopened = lmir_es.connect(sandbox.url).index(index.name)
    assert_matches_reference(
        reopened.search("tea", "jm"),
        create_reference_scorer({"a": "tea tea", "b": "tea cup"}),
        "tea",
        10,
    )
    assert reopened._cache.schema.get_field("text").scripted_field is None


@pytest.mark.parametrize("language", ["default", "zh", "en", "chars", "french"])
def test_doc_value_lengths_count_every_token(sandbox, language):
    rng = random.Random(language)
    fragments = [
        "猫",
        "大海",
        "𠮷",
        "の",
        "ｶﾞ",
        "カタ",
        "한국",
        "ＧＰＵ",
        "the",
        "It's",
        "Thé",
        "dogs",
        "3.5",
        "🙂",
        *"，。 -  ",
    ]

    def generate_mixed_text():
        return "".join(rng.choices(fragments, k=rng.randint(0, 40)))

    documents = {
        str(n): {
            "title": generate_mixed_text(),
            "text": [generate_mixed_text(), generate_mixed_text()],
        }
        for n in range(60)
    }
    index = sandbox.create_index(documents, language, shards=2)
    models = ["mle", "jm", "bm25(title:2,text:1)", "auto", "engine-bm25", "engine-jm"]
    verification = lmir_es.verify(index, [generate_mixed_text() for _ in range(3)], models, k=60)
    assert [check for check in verification.checks if check.problem] == []
    assert lmir_es.doctor(index).advice == "Nothing to change."


def test_estimated_mu_maximizes_leave_one_out_likelihood_for_any_shard_count(sandbox):
    rng = random.Random(3)

    def generate_bursty_text():
        return " ".join(rng.choices(rng.sample(WORDS, 8) * 3 + WORDS, k=rng.randint(20, 90)))

    texts = {f"d{n}": generate_bursty_text() for n in range(300)}
    estimate = parse_spec(sandbox.create_index(texts).search("w1", "two-stage").model).model.mu
    collection = create_reference_scorer(texts).fields["text"]
    likelihoods = [
        reference.leave_one_out(collection, estimate * factor) for factor in (0.97, 1, 1.03)
    ]
    assert max(likelihoods) == likelihoods[1]

    texts |= {f"e{n}": generate_bursty_text() for n in range(600)}  # exceeds the sample size
    indices = [
        sandbox.create_index(texts),
        sandbox.create_index(dict(reversed(texts.items())), shards=4),
    ]
    assert len(Counter(index.search("w1", "two-stage").model for index in indices)) == 1

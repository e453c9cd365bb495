"""Every textbook model returns its exact top k from a cluster that rejects scripts."""

import asyncio
import os
import random
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es.collection import frequency_sums
from lmir_es.retrieval import from_vectors
from tests.fixtures import IndexSandbox
from tests.integration.test_properties import feedback_specs, scoring_specs
from tests.integration.test_top_k import (
    INDEX_KINDS,
    WHITESPACE_FIELD,
    WORDS,
    common_specs,
    create_corpus,
    generate_text,
    weighted_queries,
)
from tests.support.distributions import ELASTICSEARCH_VERSIONS, start_elasticsearch
from tests.support.maven import needs_maven
from tests.support.nodes import start_single_node
from tests.support.proxy import Proxy
from tests.support.scores import assert_matches_reference, create_reference_scorer, get_scored_ids
from tests.support.script_rejection import has_script, reject_scripts

_NO_SCRIPTS = {"script.allowed_types": "none", "search.allow_expensive_queries": False}
_SDM_SPECS = ["sdm", "sdm(mu=20,window=3)"]


@contextmanager
def replay_rejections(url):
    with Proxy(url, record=False) as proxy:
        proxy.intercept = reject_scripts
        yield proxy


@pytest.fixture(
    scope="module",
    params=[
        "replayed",
        pytest.param("opensearch", marks=needs_maven),
        pytest.param("elasticsearch", marks=needs_maven),
    ],
)
def scriptless_sandbox(request, default_server_url):
    """A sandbox on a real node without scripts, or on a proxy that replays such a node's error."""
    start = {
        "replayed": lambda: replay_rejections(default_server_url),
        "opensearch": lambda: start_single_node(settings=_NO_SCRIPTS),
        "elasticsearch": lambda: start_elasticsearch(ELASTICSEARCH_VERSIONS[-1]),
    }[request.param]
    with start() as server, IndexSandbox(server.url) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def corpora(scriptless_sandbox):
    kinds = ["ours, shards, deletions", "foreign"]
    if os.environ.get("LMIR_ES_TEST_MAVEN"):
        kinds += ["foreign, shards, deletions", "foreign, no BM25"]
    return {kind: create_corpus(scriptless_sandbox, **INDEX_KINDS[kind]) for kind in kinds}


@settings(max_examples=int(os.environ.get("LMIR_ES_TEST_EXAMPLES", 30)))
@given(
    model=st.one_of(common_specs, scoring_specs, feedback_specs, st.sampled_from(_SDM_SPECS)),
    query=st.one_of(
        weighted_queries,
        st.lists(st.sampled_from(WORDS[:30]), min_size=1, max_size=4).map(" ".join),
    ),
    k=st.sampled_from([1, 3, 10, 40]),
    data=st.data(),
)
def test_top_k_matches_the_reference(corpora, model, query, k, data):
    corpus = corpora[data.draw(st.sampled_from(list(corpora)))]
    ids = data.draw(st.sampled_from([None, None, corpus.ids[::3]]))
    ranking = corpus.lmir_index.search(query, model, k, filter=ids and {"ids": {"values": ids}})
    assert_matches_reference(
        ranking, corpus.reference_ranker, query, k, candidate_ids=ids and set(ids)
    )


def test_batches_and_async_searches_fall_back_on_first_use(scriptless_sandbox, corpora):
    corpus, queries = corpora["ours, shards, deletions"], ["w3 w1", "w20 w0 w7", "w9"]
    name = corpus.lmir_index.name

    async def search_concurrently():
        async with lmir_es.connect_async(scriptless_sandbox.url) as cluster:
            index = cluster.index(name)
            return await asyncio.gather(*(index.search(query, "sdm", 5) for query in queries))

    with lmir_es.connect(scriptless_sandbox.url) as cluster:
        batch = dict(cluster.index(name).run(queries, "two-stage", 5))
    for rankings in (batch.values(), asyncio.run(search_concurrently())):
        for query, ranking in zip(queries, rankings, strict=True):
            assert_matches_reference(ranking, corpus.reference_ranker, query, 5)


def test_rejection_is_remembered(scriptless_sandbox, corpora):
    with Proxy(scriptless_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        index = cluster.index(corpora["ours, shards, deletions"].lmir_index.name)
        index.search("w1 w5", "dirichlet")
        assert any(has_script(request.body) for request in proxy.requests)
        proxy.requests.clear()
        for model in ("dirichlet", "bm25", "two-stage", "auto"):
            assert len(index.search("w2 w6", model)) == 10
        assert not any(has_script(request.body) for request in proxy.requests)


def test_long_query_and_deep_ranking_are_exact(scriptless_sandbox):
    rng = random.Random(1)
    texts = {f"d{n}": " ".join(f"t{rng.randrange(1500)}" for _ in range(20)) for n in range(150)}
    name = scriptless_sandbox.create_plain_index(
        {"text": WHITESPACE_FIELD},
        {id_: {"text": text} for id_, text in texts.items()},
        {"max_result_window": 40},
    )
    index, expected = scriptless_sandbox.cluster.index(name), create_reference_scorer(texts)
    for term_count, k in ((200, 60), (1500, 5)):
        query = " ".join(f"t{number}" for number in range(term_count))
        for model in ("dirichlet", "bm25", "bim"):
            assert_matches_reference(index.search(query, model, k), expected, query, k)


@pytest.mark.parametrize("max_fetched_hits", [3, 500])
def test_total_frequencies_exclude_deleted_documents(
    scriptless_sandbox, monkeypatch, max_fetched_hits
):
    monkeypatch.setattr(frequency_sums, "_MAX_FETCHED_HITS", max_fetched_hits)
    freqs = [1, 1, 2, 3, 17, 18, 19, 19, 40, 2048, 2049, 3000]
    index = scriptless_sandbox.create_index(
        {f"d{i}": "tea " * n for i, n in enumerate([*freqs, 7])}
    )
    scriptless_sandbox.request_json("DELETE", f"{index.name}/_doc/d{len(freqs)}?refresh")
    assert index.statistics(["tea"]).terms["tea"] == (len(freqs), sum(freqs))


@pytest.mark.parametrize(
    ("model", "query"),
    [*((model, "w0 w11 w30") for model in ("bm25", "jm", "dirichlet")), ("mle", "w0 w1")],
)
def test_bounds_avoid_most_term_vectors(corpora, monkeypatch, model, query):
    counts, fetch_term_vectors = [], from_vectors.fetch_term_vectors
    monkeypatch.setattr(
        from_vectors,
        "fetch_term_vectors",
        lambda *arguments: counts.append(len(arguments[2])) or fetch_term_vectors(*arguments),
    )
    corpus = corpora["ours, shards, deletions"]
    ranking = corpus.lmir_index.search(query, model)
    match_count = len(assert_matches_reference(ranking, corpus.reference_ranker, query, 10))
    assert 10 <= sum(counts) < match_count / 3


@pytest.mark.parametrize("model", ["bm25", "jm", "dirichlet", "mle", "sdm(title:1,text:1)"])
def test_synonyms_match_exhaustive_reranking(corpora, model):
    index, ids, *_ = corpora["ours, shards, deletions"]
    for synonyms in ({"w9": ["w4"]}, {"w9": ["w1 w2"]}):
        ranking = index.search("w9 w15", model, 5, synonyms=synonyms)
        expected = index.rerank("w9 w15", ids, model, 5, synonyms=synonyms)
        assert ranking.proven
        assert get_scored_ids(ranking) == get_scored_ids(expected)


def test_auto_pages_and_priors_agree_with_a_cluster_that_has_scripts(
    scriptless_sandbox, default_sandbox
):
    rng = random.Random(4)
    documents = {
        f"d{n}": {
            "title": generate_text(rng, 3),
            "text": generate_text(rng, rng.randint(20, 60)),
            "votes": rng.randrange(1000),
            "color": rng.choice(["red", "blue"]),
        }
        for n in range(150)
    }
    indices = [
        sandbox.create_index(documents, "whitespace")
        for sandbox in (scriptless_sandbox, default_sandbox)
    ]
    page = {"offset": 3, "total": True, "facets": ["color"], "highlight": True, "syntax": True}
    for query, model, options in (
        ("w7 w21 w30 w2 w44", "auto", {}),
        ("w7 w21", "auto+prior(votes)", {"where": {"color": "red"}}),
        ('"w0 w1" w12 -w5', "auto", page),
    ):
        actual, expected = (index.search(query, model, 5, **options) for index in indices)
        assert len(actual) == 5
        assert actual.scores == pytest.approx(expected.scores, rel=1e-4)
        for name in ("ids", "total", "facets", "highlights"):
            assert getattr(actual, name) == getattr(expected, name)


def test_script_in_a_filter_is_refused_by_name(corpora):
    script_filter = {"script": {"script": "true"}}
    with pytest.raises(lmir_es.LmirError, match=r"scripts?\b|painless"):
        corpora["ours, shards, deletions"].lmir_index.search("w1", "bm25", filter=script_filter)


@needs_maven
@pytest.mark.parametrize(
    ("node_settings", "path"),
    [
        ({"script.allowed_contexts": "aggs"}, "reranker"),
        ({"script.allowed_contexts": "score", "search.allow_expensive_queries": False}, "cluster"),
    ],
    ids=["aggs", "score"],
)
def test_partly_restricted_node_uses_the_scripts_that_it_allows(node_settings, path):
    with start_single_node(settings=node_settings) as node, IndexSandbox(node.url) as sandbox:
        corpus = create_corpus(sandbox, **INDEX_KINDS["ours, shards, deletions"])
        for model in ("dirichlet", "sdm", "two-stage", "bm25+rm3"):
            ranking = corpus.lmir_index.search("w3 w1", model)
            assert_matches_reference(ranking, corpus.reference_ranker, "w3 w1", 10)
            assert ranking.path == path

"""Vector and hybrid search on real vectors of all-MiniLM-L6-v2, in the library and the gateway."""

import functools
import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lmir_es
from lmir_es import reference
from lmir_es.diagnostics.verification import compare_rankings
from lmir_es.reranking.embeddings import normalize_rows
from tests.e2e.test_gateway import encode_lines
from tests.fixtures import IndexSandbox
from tests.support.distributions import (
    ELASTICSEARCH_VERSIONS,
    PLUGIN_VERSION,
    start_elasticsearch,
    start_opensearch_with_plugins,
)
from tests.support.gateway import send_request, start_gateway
from tests.support.maven import needs_maven
from tests.support.responses import get_ids, get_scores, remove_ranking
from tests.support.scores import get_scored_ids

pytestmark = needs_maven

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
PLUGINS = ["opensearch-knn", "opensearch-job-scheduler", "opensearch-ml-plugin", "neural-search"]
GUIDE = Path(__file__).parents[2] / "docs" / "rag.md"
SUBJECTS = "car bicycle panda kitten violin piano doctor teacher ship apple laptop river"
TEMPLATES = [
    "The {} was sold in the old town",
    "An old {} needs care",
    "Children drew a {} at school",
    "A photograph of the {} hangs in the town hall",
    "The town is proud of its {}",
    "Nobody noticed the {} during the long storm last winter",
    "A short history of the {}",
    "She wrote an old song about a {} and the rain",
    "The {} appears in a film",
    "Why every town should have a {}",
]
DOCUMENTS = [
    {"id": f"{subject}-{number}", "text": template.format(subject), "tenant": "AB"[number % 2]}
    for subject, (number, template) in itertools.product(SUBJECTS.split(), enumerate(TEMPLATES))
]
QUERY_TEXT = "old automobile"
TEXT_QUERY = {"match": {"text": QUERY_TEXT}}
OPTIONS = {
    "_source": ["tenant"],
    "aggs": {"tenants": {"terms": {"field": "tenant"}}},
    "highlight": {"fields": {"text": {}}},
}


@functools.cache
def load_model():
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_NAME, "tokenizer.json"))
    tokenizer.padding = None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    path = hf_hub_download(MODEL_NAME, "onnx/model.onnx")
    return tokenizer.compile(), onnxruntime.InferenceSession(path, options)


def embed_texts(texts):
    """Return the unit mean of each text's token vectors, as sentence-transformers does."""
    tokenizer, session = load_model()
    vectors = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, inputs | {"input_ids": ids})[0][0].mean(0))
    return normalize_rows(np.array(vectors))


def run_guide_block(marker, namespace):
    """Execute the guide's one block that needs a vector plugin and contains `marker`."""
    blocks = re.findall(r"^```py\n(.*?)^```", GUIDE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    [code] = (block for block in blocks if marker in block)
    exec(code, namespace)


@pytest.fixture(scope="module", params=["opensearch", *ELASTICSEARCH_VERSIONS])
def deployment(request):
    """A node, a gateway, and the index and retriever that the guide's code creates."""
    is_opensearch = request.param == "opensearch"
    with (
        start_opensearch_with_plugins(PLUGIN_VERSION, PLUGINS)
        if is_opensearch
        else start_elasticsearch(request.param) as node,
        IndexSandbox(node.url) as sandbox,
        start_gateway(node.url, "--deadline-ms", 30_000) as gateway,
    ):
        # The minimal Elasticsearch lacks the filters of the default analyzer.
        load = functools.partial(sandbox.cluster.load, language=sandbox.language)
        cluster = SimpleNamespace(load=load, index=sandbox.cluster.index)
        guide = {"lmir_es": lmir_es, "cluster": cluster, "embed": embed_texts}
        run_guide_block("knn_vector" if is_opensearch else "dense_vector", guide)
        load("vectors", DOCUMENTS, embed=embed_texts, mapping=guide["mapping"])
        yield SimpleNamespace(
            sandbox=sandbox,
            gateway=gateway,
            guide=guide,
            is_opensearch=is_opensearch,
            index=sandbox.cluster.index("vectors"),
            vector=embed_texts([QUERY_TEXT])[0].tolist(),
        )


def search_engine(deployment, body, params=""):
    return deployment.sandbox.request_json("POST", f"vectors/_search?{params}", body)


def search_gateway(deployment, body, params="", outcome="reranked"):
    response = deployment.gateway.send(f"vectors/_search?{params}", body)
    assert (response.status, response.headers["x-lmir-es"]) == (200, outcome), response.data
    return response.json()


def build_knn_clause(deployment, k):
    return deployment.guide["find_nearest"](QUERY_TEXT, k, [])


def require_engine(deployment, *, is_opensearch):
    if deployment.is_opensearch != is_opensearch:
        pytest.skip("this request is specific to the other engine")


def assert_reranks_engine_window(deployment, body, params=""):
    """Assert that the window has the engine's hits, each score multiplied by its own factor."""
    body = body | OPTIONS | {"size": 50}
    actual = search_gateway(deployment, body, params)
    expected = search_engine(deployment, body, params)
    assert remove_ranking(actual) == remove_ranking(expected)
    assert get_ids(actual) != get_ids(expected)
    engine_scores = dict(zip(get_ids(expected), get_scores(expected), strict=True))
    scores = dict(zip(get_ids(actual), get_scores(actual), strict=True))
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    for upper, lower in itertools.combinations(scores, 2):
        assert engine_scores[lower] <= 4 * engine_scores[upper]
    # A hit's factor does not depend on the vector clause.
    text_body = {"query": TEXT_QUERY, "size": 200, "_source": False}
    text_hits = deployment.index.search_body(text_body | {"explain": True}, window=200)["hits"]
    factors = {
        hit["_id"]: hit["_score"] / hit["_explanation"]["details"][0]["value"]
        for hit in text_hits["hits"]
    }
    assert scores.keys() - factors.keys(), "no hit matches the vector clause alone"
    for id_ in scores.keys() & factors.keys():
        assert scores[id_] >= engine_scores[id_] * factors[id_] * (1 - 1e-4)
    first_page = search_gateway(deployment, body | {"size": 10}, params)
    assert get_ids(first_page) == list(scores)[:10]


def assert_pages_have_no_repeats_or_gaps(deployment, body, params=""):
    """The fourth page is on both sides of the end of the window."""
    body = body | {"_source": False}
    pages = [
        deployment.gateway.send(f"vectors/_search?{params}", body | {"from": offset, "size": 15})
        for offset in range(0, 75, 15)
    ]
    ids = [id_ for page in pages for id_ in get_ids(page.json())]
    engine_ids = get_ids(search_engine(deployment, body | {"size": 75}, params))
    assert len(ids) > 60
    assert (sorted(ids[:50]), ids[50:]) == (sorted(engine_ids[:50]), engine_ids[50:])


def test_guide_finds_a_passage_without_a_shared_word(deployment):
    namespace = dict(deployment.guide)
    first_block = re.search(r"```python\n(.*?)^cluster =", GUIDE.read_text("utf-8"), re.M | re.S)
    exec(first_block[1], namespace)
    run_guide_block("rrf(auto,dense)", namespace)
    ranking = namespace["ranking"]
    assert not deployment.sandbox.cluster.index("hybrid").search(namespace["query"], "bm25")
    assert ranking.ids[0] == "zoo#1"
    assert sorted(ranking.ids) == ["guide#1", "guide#2", "zoo#1"]


@pytest.mark.parametrize("where", [{}, {"tenant": "A"}], ids=["unfiltered", "filtered"])
def test_fusion_equals_the_reference(deployment, where):
    index, options = deployment.index, {"k": 200, "where": where}
    lmir_es.register(lmir_es.retriever("dense", deployment.guide["find_nearest"]))
    documents = [d for d in DOCUMENTS if where.items() <= d.items()]
    cosines = embed_texts([d["text"] for d in documents]) @ deployment.vector
    expected = {d["id"]: (1 + c) / 2 for d, c in zip(documents, cosines.tolist(), strict=True)}
    dense = index.search(QUERY_TEXT, "dense", **options)
    # Elasticsearch quantizes vectors by default.
    tolerance = 1e-5 if deployment.is_opensearch else 1e-2
    assert dict(get_scored_ids(dense)) == pytest.approx(expected, abs=tolerance)
    nearest = index.search("automobile", "dense", k=5, where=where)
    assert [id_.partition("-")[0] for id_ in nearest.ids] == ["car"] * 5

    parts = [get_scored_ids(index.search(QUERY_TEXT, "bm25", **options)), get_scored_ids(dense)]
    for method in ("rrf", "combsum"):
        ranking = index.search(QUERY_TEXT, f"{method}(bm25,dense)", **options | {"k": 20})
        fused = getattr(reference, method)(parts)
        assert compare_rankings(get_scored_ids(ranking), fused, 20, 1e-6)[1] is None


def test_normalized_score_separates_off_topic_queries(deployment):
    lmir_es.register(lmir_es.retriever("dense", deployment.guide["find_nearest"]))
    on_topic, off_topic = (
        deployment.index.search(query, "rrf(auto,dense)")[0].normalized
        for query in ("history of the automobile", "quarterly tax deductions")
    )
    assert off_topic < 0.5 < on_topic


def test_upgrade_keeps_the_vectors(deployment):
    cluster, dense = deployment.sandbox.cluster, deployment.guide["find_nearest"]
    name, mapping = deployment.sandbox.generate_name(), deployment.guide["mapping"]
    cluster.load(name, DOCUMENTS[:30], embed=embed_texts, language=deployment.sandbox.language)
    for options in ({"mapping": mapping}, {"types": {"tenant": "text"}}):
        cluster.upgrade(name, **options)
        ranking = cluster.index(name).search("automobile", lmir_es.retriever("dense", dense), k=30)
        assert (len(ranking), ranking.ids[0].partition("-")[0]) == (30, "car")


def test_vector_only_search_keeps_the_engine_order(deployment):
    clause = build_knn_clause(deployment, 10)
    for body in [{"query": clause}] + [clause] * (not deployment.is_opensearch):
        actual = search_gateway(deployment, body, outcome="passthrough; reason=no_text")
        assert actual["hits"] == search_engine(deployment, body)["hits"]
        assert len(get_ids(actual)) == 10


def test_knn_clause_beside_text_is_reranked(deployment):
    query = {"bool": {"should": [TEXT_QUERY, build_knn_clause(deployment, 70)]}}
    assert_reranks_engine_window(deployment, {"query": query})
    assert_pages_have_no_repeats_or_gaps(deployment, {"query": query})


def test_knn_section_beside_text_is_reranked(deployment):
    require_engine(deployment, is_opensearch=False)
    body = {"query": TEXT_QUERY} | build_knn_clause(deployment, 70)
    assert_reranks_engine_window(deployment, body)
    assert_pages_have_no_repeats_or_gaps(deployment, body)


@pytest.mark.parametrize("options", [{}, {"num_candidates": 20}, {"num_candidates": 100}])
def test_the_window_does_not_raise_the_default_k(deployment, options):
    """Elasticsearch's `k` defaults to `size`."""
    require_engine(deployment, is_opensearch=False)
    knn = {"field": "embedding", "query_vector": deployment.vector, **options}
    text = {"match": {"text": "photograph"}}
    for body in (
        {"query": text, "knn": knn},
        {"query": text, "knn": [knn]},
        {"query": {"bool": {"should": [text, {"knn": knn}]}}},
        {"query": {"bool": {"must": text, "filter": {"knn": knn}}}},
    ):
        body |= OPTIONS | {"size": 12}
        actual, expected = search_gateway(deployment, body), search_engine(deployment, body)
        assert actual["hits"]["total"] == expected["hits"]["total"]
        assert actual["aggregations"] == expected["aggregations"]


def test_retriever_keeps_the_engine_order(deployment):
    require_engine(deployment, is_opensearch=False)
    knn = build_knn_clause(deployment, 10)["knn"] | {"num_candidates": 50}
    for retriever in ({"standard": {"query": TEXT_QUERY}}, {"knn": knn}):
        body = {"retriever": retriever}
        actual = search_gateway(deployment, body, outcome="passthrough; reason=own_ranking")
        assert actual["hits"] == search_engine(deployment, body)["hits"]
        assert len(get_ids(actual)) == 10


def test_search_that_returns_vectors_equals_the_engine_response(deployment):
    body = {"query": {"match": {"text": "violin"}}}
    for source in (True, ["embedding"], {"excludes": ["text"]}, ["tenant"]):
        actual = search_gateway(deployment, body | {"_source": source})
        expected = search_engine(deployment, body | {"_source": source})
        assert remove_ranking(actual) == remove_ranking(expected)


HYBRID_PROCESSORS = {
    "min_max": {"normalization-processor": {"normalization": {"technique": "min_max"}}},
    "l2": {"normalization-processor": {"normalization": {"technique": "l2"}}},
    "rrf": {"score-ranker-processor": {"combination": {"technique": "rrf"}}},
}


@pytest.mark.parametrize("technique", HYBRID_PROCESSORS)
def test_hybrid_query_is_reranked(deployment, technique):
    require_engine(deployment, is_opensearch=True)
    pipeline = {"phase_results_processors": [HYBRID_PROCESSORS[technique]]}
    deployment.sandbox.request_json("PUT", f"_search/pipeline/{technique}", pipeline)
    options = {"queries": [TEXT_QUERY, build_knn_clause(deployment, 70)]}
    body, params = {"query": {"hybrid": options}}, f"search_pipeline={technique}"
    assert_reranks_engine_window(deployment, body, params)
    response = deployment.gateway.send(f"vectors/_search?{params}", body | {"from": 10})
    assert (response.status, "pagination_depth" in response.data.decode()) == (400, True)
    body = {"query": {"hybrid": options | {"pagination_depth": 100}}}
    assert_reranks_engine_window(deployment, body, params)
    assert_pages_have_no_repeats_or_gaps(deployment, body, params)


def test_textbook_model_reranks_a_hybrid_query(deployment):
    require_engine(deployment, is_opensearch=True)
    body = {
        "query": {"hybrid": {"queries": [TEXT_QUERY, build_knn_clause(deployment, 70)]}},
        "search_pipeline": {"phase_results_processors": [HYBRID_PROCESSORS["rrf"]]},
        "_source": False,
        "size": 50,
    }
    actual, expected = deployment.index.search_body(body, "bm25"), search_engine(deployment, body)
    assert actual["lmir_es"]["ranked_by"] == "lmir_es"
    assert remove_ranking(actual) == remove_ranking(expected)
    ranking = deployment.index.rerank(QUERY_TEXT, expected, "bm25")
    scores = dict(get_scored_ids(ranking))
    assert [scores[id_] for id_ in get_ids(actual)[:20]] == pytest.approx(ranking.scores[:20])


def test_hybrid_query_keeps_boosts_and_post_filter(deployment):
    require_engine(deployment, is_opensearch=True)
    pipeline = {"phase_results_processors": [HYBRID_PROCESSORS["min_max"]]}
    boost = {"match_phrase": {"text": "an old song"}}
    text = {"bool": {"must": TEXT_QUERY, "should": boost}}
    body = OPTIONS | {
        "query": {"hybrid": {"queries": [text, build_knn_clause(deployment, 20)]}},
        "search_pipeline": pipeline,
        "size": 50,
    }
    for extra in ({}, {"post_filter": {"term": {"tenant": "B"}}}):
        actual = search_gateway(deployment, body | extra)
        expected = search_engine(deployment, body | extra)
        assert remove_ranking(actual) == remove_ranking(expected)
        ranks = {id_: rank for rank, id_ in enumerate(get_ids(actual))}
        for upper, lower in itertools.combinations(get_ids(expected), 2):
            if upper.endswith("-7") and not lower.endswith("-7"):
                assert ranks[upper] < ranks[lower]


def test_body_with_ext_is_reranked(deployment):
    require_engine(deployment, is_opensearch=True)
    body = {"query": TEXT_QUERY, "_source": False}
    extension = {"ext": {"rerank": {"query_context": {"query_text": QUERY_TEXT}}}}
    actual = search_gateway(deployment, body | extension)
    assert actual["hits"] == search_gateway(deployment, body)["hits"]
    assert get_ids(actual) != get_ids(search_engine(deployment, body | extension))


def test_the_first_request_keeps_its_compatibility_header(deployment):
    """The minimal distribution answers the gateway's `HEAD /` with an error."""
    require_engine(deployment, is_opensearch=False)
    headers = {"accept": "application/vnd.elasticsearch+json; compatible-with=8"}
    with start_gateway(deployment.sandbox.url) as gateway:
        response = send_request(
            gateway.url,
            "vectors/_count",
            method="GET",
            headers=headers | {"content-type": headers["accept"]},
        )
        assert "compatible-with=8" in response.headers["content-type"]
        assert gateway.send("_lmir_es/ready", method="GET").status == 200


def test_compatibility_and_warning_headers_pass_through(deployment):
    require_engine(deployment, is_opensearch=False)
    body = {"query": TEXT_QUERY, "_source": False}
    expected_ids = get_ids(search_gateway(deployment, body))
    for major, (endpoint, content) in itertools.product(
        (7, 8, 9), [("_search", body), ("_msearch", encode_lines({}, body))]
    ):
        media_type = f"application/vnd.elasticsearch+json; compatible-with={major}"
        headers = {"accept": media_type, "content-type": media_type, "x-opaque-id": "7"}
        path = f"vectors/{endpoint}?ignore_throttled=true"
        actual, expected = (
            send_request(url, path, content, headers=headers)
            for url in (deployment.gateway.url, deployment.sandbox.url)
        )
        assert actual.status == expected.status
        for name in ("content-type", "warning", "x-opaque-id", "x-elastic-product"):
            assert actual.headers.get(name) == expected.headers.get(name)
        if actual.status == 200:
            assert "ignore_throttled" in actual.headers["warning"]
            assert get_ids(actual.json().get("responses", [actual.json()])[0]) == expected_ids

"""An index's default search pipeline never changes a ranking, and its filters always apply."""

import random

import pytest

import lmir_es
from lmir_es.errors import NotFoundError, UnsupportedError
from tests.integration.test_top_k import generate_text
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import assert_matches_reference, create_reference_scorer

_RNG = random.Random(7)
TEXTS = {f"d{n}": generate_text(_RNG, _RNG.randint(5, 30)) for n in range(90)}
TEXTS["d1"] += " classified"
DOCUMENTS = {
    id_: {"text": text, "color": "red" if n % 2 else "blue", "sizes": [3, 1]}
    for n, (id_, text) in enumerate(TEXTS.items())
}
REFERENCE = create_reference_scorer(TEXTS)
QUERY = "w1 w7"

TRUNCATE = {"response_processors": [{"truncate_hits": {"target_size": 3}}]}
COLLAPSE = {"response_processors": [{"collapse": {"field": "color"}}]}
PIPELINES = {
    "truncate": TRUNCATE,
    "collapse": COLLAPSE,
    "oversample": {"request_processors": [{"oversample": {"sample_factor": 3}}]},
    "script": {
        "request_processors": [
            {"script": {"source": "ctx._source['size'] = 2; ctx._source['terminate_after'] = 5"}}
        ]
    },
    "edit": {
        "response_processors": [
            {"sort": {"field": "sizes"}},
            {"rename_field": {"field": "text", "target_field": "body"}},
        ]
    },
}


def build_filter_pipeline(color):
    return {"request_processors": [{"filter_query": {"query": {"term": {"color": color}}}}]}


def list_ids(color):
    return {id_ for id_, document in DOCUMENTS.items() if document["color"] == color}


@pytest.fixture(scope="module")
def index_name(module_sandbox):
    if "opensearch" not in module_sandbox.cluster.engine().lower():
        pytest.skip("only OpenSearch has search pipelines")
    mapping = {"settings": {"max_result_window": 50}}  # so that a deep ranking scrolls
    index = module_sandbox.create_index(DOCUMENTS | {"deleted": "w1 w1"}, shards=2, mapping=mapping)
    module_sandbox.request_json("DELETE", f"{index.name}/_doc/deleted?refresh")
    return index.name


@pytest.fixture
def set_pipeline(module_sandbox, index_name):
    """A function that defines the pipeline `PREFIX`, and makes it an index's default."""
    path, names = f"_search/pipeline/{module_sandbox.prefix}", set()

    def set_default(name, pipeline_name):
        setting = {"index.search.default_pipeline": pipeline_name}
        module_sandbox.request_json("PUT", f"{name}/_settings", setting)

    def define(definition, name=index_name):
        module_sandbox.request_json("PUT", path, definition)
        set_default(name, module_sandbox.prefix)
        names.add(name)

    yield define
    for name in names:
        set_default(name, None)
    module_sandbox.request_json("DELETE", path)


@pytest.fixture
def index(module_sandbox, index_name):
    with lmir_es.connect(module_sandbox.url) as cluster:
        yield cluster.index(index_name)


@pytest.mark.parametrize("kind", PIPELINES)
def test_processors_change_no_ranking_count_or_source(index, set_pipeline, kind):
    set_pipeline(PIPELINES[kind])
    for model, k in (("dirichlet", 10), ("two-stage", 70), ("bm25+rm3", 10)):
        assert_matches_reference(index.search(QUERY, model, k), REFERENCE, QUERY, k)
    page = index.search("w1", "bm25", source=True, total=True)
    assert [hit.source for hit in page] == [DOCUMENTS[id_] for id_ in page.ids]
    assert (len(page), page.total) == (10, sum("w1" in text.split() for text in TEXTS.values()))


def assert_shows_only(index, color):
    for model, k in (("dirichlet", 10), ("bm25", 70)):
        ranking = index.search(QUERY, model, k)
        assert_matches_reference(ranking, REFERENCE, QUERY, k, candidate_ids=list_ids(color))
    assert set(index.rerank(QUERY, ["d0", "d1"], "bm25").ids) == {"d0", "d1"} & list_ids(color)


def test_filter_query_hides_documents_and_their_terms(index, set_pipeline):
    set_pipeline(build_filter_pipeline("blue") | TRUNCATE)
    assert_shows_only(index, "blue")
    assert index.search("classified", "bm25").unseen == ("classified",)
    assert not index.search("clasified").corrections
    assert index.search("w1", facets=["color"]).facets["color"].keys() == {"blue"}
    for read_hidden in (lambda: index.vector("d1"), lambda: index.explain(QUERY, "d1", "bm25")):
        with pytest.raises(NotFoundError):
            read_hidden()


@pytest.mark.parametrize(("definition", "k"), [(TRUNCATE, 10), (COLLAPSE, 70)])
def test_pipeline_set_after_the_schema_was_cached_is_detected(
    module_sandbox, set_pipeline, definition, k
):
    # Without deletions and cached values, a search does not read the settings.
    mapping = {"settings": {"max_result_window": 50}}
    index = module_sandbox.create_index(DOCUMENTS, mapping=mapping)
    for _ in range(3):
        index.search(QUERY, "bm25", k)
    set_pipeline(definition, index.name)
    assert_matches_reference(index.search(QUERY, "bm25", k), REFERENCE, QUERY, k)


def test_changed_filter_applies_to_the_next_search(index, set_pipeline):
    index.search(QUERY, "dirichlet")
    for color in ("blue", "red"):
        set_pipeline(build_filter_pipeline(color))
        assert_shows_only(index, color)


def test_pipeline_is_found_without_the_privilege_to_read_settings(
    module_sandbox, index_name, set_pipeline
):
    set_pipeline(build_filter_pipeline("blue") | TRUNCATE)
    with Proxy(module_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: (
            ProxyResponse.from_error(403, "security_exception")
            if "/_settings" in request.path or "/pipeline" in request.path
            else forward(request)
        )
        assert_shows_only(cluster.index(index_name), "blue")


def test_unknown_processor_is_refused_by_name(module_sandbox, index_name, set_pipeline):
    """The proxy renames a processor, in place of one from a plugin."""

    def rename_processor(request, forward):
        response = forward(request)
        return response._replace(body=response.body.replace(b"truncate_hits", b"ml_inference"))

    set_pipeline(TRUNCATE)
    with Proxy(module_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = rename_processor
        message = f"pipeline '{module_sandbox.prefix}' .* processor 'ml_inference'"
        with pytest.raises(UnsupportedError, match=message):
            cluster.index(index_name).search(QUERY)


def test_failing_pipeline_is_refused_by_name(module_sandbox, index, set_pipeline):
    set_pipeline({"request_processors": [{"script": {"source": "throw new Exception('denied')"}}]})
    with pytest.raises(UnsupportedError, match=f"pipeline '{module_sandbox.prefix}'"):
        index.search(QUERY)


def test_copy_and_removal_skip_hidden_documents_and_an_upgrade_keeps_them(
    module_sandbox, set_pipeline
):
    cluster, copy_name = module_sandbox.cluster, module_sandbox.generate_name()
    name = module_sandbox.create_index(DOCUMENTS).name
    set_pipeline(build_filter_pipeline("blue") | TRUNCATE, name)

    def list_stored_ids(index_name):
        body = {"size": 100, "_source": False, "search_pipeline": {}}
        response = module_sandbox.request_json("POST", f"{index_name}/_search", body)
        return {hit["_id"] for hit in response["hits"]["hits"]}

    cluster.copy(name, copy_name)
    assert list_stored_ids(copy_name) == list_ids("blue")
    cluster.upgrade(name, types={"sizes": "keyword"})
    assert list_stored_ids(name) == DOCUMENTS.keys()
    assert cluster.remove(name, list(DOCUMENTS)) == len(list_ids("blue"))
    assert list_stored_ids(name) == list_ids("red")

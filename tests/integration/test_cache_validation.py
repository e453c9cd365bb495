"""The requests that validate a cached index state, and the values that survive eviction."""

import pytest

import lmir_es
from lmir_es.collection import session
from lmir_es.collection.cache import VersionedStore
from lmir_es.errors import InputError
from tests.support.proxy import Proxy, ProxyResponse

TEXT = {"type": "text"}
TEXTS = {"1": "green tea", "2": "black tea pot", "3": "coffee pot"}
DOCUMENTS = {id_: {"text": text} for id_, text in TEXTS.items()}


@pytest.fixture
def proxy(sandbox):
    with Proxy(sandbox.url) as proxy:
        yield proxy


@pytest.fixture
def cluster(proxy):
    with lmir_es.connect(proxy.url) as cluster:
        yield cluster


@pytest.fixture
def approximate_statistics(monkeypatch):
    monkeypatch.setattr(session, "MIN_APPROXIMATE_DOCUMENTS", 1)


def list_get_endpoints(proxy, index, model, **options):
    """Return the endpoints to which one search sends a GET."""
    proxy.requests.clear()
    index.search("tea", model, **options)
    paths = (request.path for request in proxy.requests if request.method == "GET")
    return sorted(path.partition("?")[0].split("/")[2] for path in paths)


def recreate_index(sandbox, name, documents):
    """Replace the index `name` by one with dynamic mappings and `documents`."""
    sandbox.request_json("DELETE", name)
    for id_, document in documents.items():
        sandbox.request_json("PUT", f"{name}/_doc/{id_}?refresh=true", document)


@pytest.mark.needs_module("mapper-extras")  # without lengths, every search uses cached vectors
def test_uuids_are_validated_only_by_calls_that_depend_on_them(sandbox, proxy, cluster):
    index = cluster.index(sandbox.create_index(TEXTS).name)
    for _ in range(2):
        index.search("tea", "bm25")
    assert list_get_endpoints(proxy, index, "bm25") == []
    assert list_get_endpoints(proxy, index, "bm25", where={"_id": "1"}) == ["_settings"]
    for _ in range(2):  # the first read of the cache is unexpected, and the second is predicted
        assert list_get_endpoints(proxy, index, "rm3") == ["_settings"]


def test_an_unexpected_read_of_the_cache_detects_a_recreated_index(sandbox):
    name = sandbox.create_plain_index({"text": TEXT}, DOCUMENTS)
    index = sandbox.cluster.index(name)
    assert index.vector("1") == {"green": 1, "tea": 1}
    index.statistics("tea")
    recreate_index(sandbox, name, DOCUMENTS | {"1": {"text": "white tea"}})
    assert sorted(index.search("white", "bm25").ids) == ["1"]
    assert index.vector("1") == {"white": 1, "tea": 1}


@pytest.mark.usefixtures("approximate_statistics")
def test_an_approximate_call_compares_mappings_only_after_a_write(sandbox, proxy, cluster):
    name = sandbox.create_plain_index({"text": TEXT}, DOCUMENTS)
    index = cluster.index(name)
    for _ in range(2):
        index.search("tea")
    assert list_get_endpoints(proxy, index, "auto") == ["_settings"]
    sandbox.request_json("PUT", f"{name}/_doc/4?refresh=true", {"text": "tea"})
    assert list_get_endpoints(proxy, index, "auto") == ["_mapping", "_settings"]
    assert list_get_endpoints(proxy, index, "auto") == ["_settings"]
    sandbox.request_json("PUT", f"{name}/_doc/5?refresh=true", {"note": "kettle"})
    assert index.search("kettle").ids == ["5"]


@pytest.mark.usefixtures("approximate_statistics")
def test_an_approximate_call_detects_a_recreated_index_with_the_same_revision(sandbox):
    name = sandbox.create_plain_index({"text": TEXT}, DOCUMENTS)
    index = sandbox.cluster.index(name)
    for _ in range(2):
        index.search("tea")
    recreate_index(sandbox, name, DOCUMENTS | {"1": DOCUMENTS["1"] | {"note": "kettle"}})
    assert index.search("kettle").ids == ["1"]


@pytest.mark.parametrize("model", ["bm25", "rm3", "auto"])
@pytest.mark.usefixtures("approximate_statistics")
def test_searches_continue_when_the_settings_are_denied(sandbox, proxy, cluster, model):
    def deny_metadata(request, forward):
        if any(name in request.path for name in ("_settings", "_alias", "_stats")):
            return ProxyResponse.from_error(403, "security_exception")
        return forward(request)

    index = cluster.index(sandbox.create_plain_index({"text": TEXT}, DOCUMENTS))
    expected_ids = index.search("tea", model).ids
    proxy.intercept = deny_metadata
    for _ in range(3):
        assert index.search("tea", model).ids == expected_ids


def test_term_vectors_do_not_evict_the_lengths_of_a_field(sandbox, proxy, cluster):
    documents = {str(number): {"text": f"tea w{number}"} for number in range(40)}
    name = sandbox.create_plain_index({"text": TEXT}, documents)
    sandbox.request_json("DELETE", f"{name}/_doc/0?refresh=true")
    index = cluster.index(name)
    index.statistics("tea")
    store = index._cache.state.store
    for number in range(100):
        store.put(("vector", number), "vector", size_bytes=1_000_000)
    sandbox.request_json("DELETE", f"{name}/_doc/1?refresh=true")
    proxy.requests.clear()
    assert index.statistics("tea").tokens == 2 * 38
    assert not [r for r in proxy.requests if "_mtermvectors" in r.path and b'"_id"' in r.body]


def test_a_pinned_value_is_found_only_at_its_version():
    store = VersionedStore()
    store.pin("key", "value", version=1)
    assert [store.get("key", version) for version in (1, 2)] == ["value", None]


def test_language_model_bounds_use_the_shard_counts_after_a_deletion(sandbox):
    documents = {str(n): {"text": "tea " * (1 + n % 7) + "pot " * (n % 11)} for n in range(200)}
    properties = {"text": TEXT | {"similarity": "smoothed"}}
    settings = {"similarity": {"smoothed": {"type": "LMJelinekMercer", "lambda": 0.5}}}
    name = sandbox.create_plain_index(properties, documents, settings)
    sandbox.request_json("DELETE", f"{name}/_doc/0?refresh=true")
    index = sandbox.cluster.index(name)
    assert index.search("tea", "jm", k=3).ids == index.search("tea", "jm", k=200).ids[:3]


@pytest.fixture(scope="module")
def products(module_sandbox):
    return module_sandbox.create_index(
        {
            "1": {"text": "tea", "tag": "a", "code": "A1", "day": "2020-01-01T10:00:00"},
            "2": {"text": "tea", "tag": "b", "code": "5", "day": "2020-01-03T10:00:00"},
        }
    )


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ("day:[2020-01-02T10:00:00.000+01:00 TO *]", ["2"]),
        ("tag:[a:b TO c]", ["2"]),
        ("tag:'b' OR day:<2020-01-02", ["1"]),
    ],
)
def test_a_query_string_that_only_the_engine_parses_is_accepted(products, query, expected_ids):
    ranking = products.search("tea", "bm25", filter={"query_string": {"query": query}})
    assert ranking.ids == expected_ids


@pytest.mark.parametrize(
    "query", ["tag:a AND (!code:>6)", "code:(A1 OR >6)", "tag:[a:b TO c] AND -code:>6"]
)
def test_a_query_string_that_would_compare_numbers_as_text_is_rejected(products, query):
    with pytest.raises(InputError, match="cannot compare 'code' exactly"):
        products.search("tea", "bm25", filter={"query_string": {"query": query}})

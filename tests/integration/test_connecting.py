"""URLs, credentials, both official clients, and the async API."""

import asyncio
import base64
import logging
import multiprocessing
import re
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor

import elasticsearch
import opensearchpy
import pytest

import lmir_es
from lmir_es.errors import AccessError, ClusterError, InputError, NotFoundError, UnavailableError
from tests.support.proxy import ForwardProxy, Proxy, ProxyResponse
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    create_reference_scorer,
    get_scored_ids,
)

SECRET = "s3cr3t"
CLIENT_MAJOR = elasticsearch.__version__[0]
CLIENT_CLASSES = {
    "opensearch": opensearchpy.OpenSearch,
    "elasticsearch": elasticsearch.Elasticsearch,
}


@pytest.fixture
def closed_port():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def require_compatible_client(sandbox, client_type):
    if client_type != "elasticsearch":
        return
    engine = re.match(r"Elasticsearch (\d+)", sandbox.cluster.engine())
    if not engine or int(engine[1]) - CLIENT_MAJOR not in (0, 1):
        pytest.skip(f"elasticsearch-py {CLIENT_MAJOR} needs that major version of Elasticsearch")


def test_connects_by_url_and_identifies_the_engine(sandbox):
    [node, *_] = sandbox.request_json("GET", "_nodes/_local/os")["nodes"].values()
    is_opensearch = "build_flavor" not in node
    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        name = "OpenSearch" if is_opensearch else "Elasticsearch"
        assert cluster.engine().startswith(f"{name} {node['version']}")
        index = cluster.index(
            cluster.load(sandbox.generate_name(), TEA_DOCUMENTS, language=sandbox.language).index
        )
        assert_matches_reference(
            index.search("tea lid", "auto(signals=0)"),
            create_reference_scorer(TEA_DOCUMENTS),
            "tea lid",
            10,
        )
    assert is_opensearch or not any(b"scripted" in request.body for request in proxy.requests)


@pytest.mark.parametrize("client_type", CLIENT_CLASSES)
def test_connects_through_application_client(sandbox, client_type):
    require_compatible_client(sandbox, client_type)
    client = CLIENT_CLASSES[client_type](sandbox.url)
    with lmir_es.connect(client) as cluster:
        index = cluster.index(
            cluster.load(
                sandbox.generate_name(), TEA_DOCUMENTS, language=sandbox.language, shards=2
            ).index
        )
        assert_matches_reference(
            index.search("tea lid", "rm3", source=True),
            create_reference_scorer(TEA_DOCUMENTS),
            "tea lid",
            10,
        )
        response = client.search(index=index.name, body={"query": {"match": {"text": "lid"}}})
        assert index.rerank("tea", response, "jm").ids == ["b", "c"]
        assert lmir_es.verify(index, models=["jm"]).passed
        with pytest.raises(NotFoundError):
            cluster.index(sandbox.generate_name()).search("tea")
    assert client.cluster.health()
    with pytest.raises(InputError, match=r"to lmir_es\.connect$"):
        lmir_es.connect_async(client)


@pytest.mark.parametrize("client_type", ["url", "opensearch", "elasticsearch"])
def test_async_results_equal_sync_results(default_sandbox, client_type):
    require_compatible_client(default_sandbox, client_type)
    index = default_sandbox.create_index(TEA_DOCUMENTS, shards=2)
    queries = {f"q{n}": query for n, query in enumerate(["tea", "cup lid", "zzz", "jar"] * 10)}

    async def run_async_calls():
        client = {
            "url": lambda: default_sandbox.url,
            "opensearch": lambda: opensearchpy.AsyncOpenSearch(default_sandbox.url),
            "elasticsearch": lambda: elasticsearch.AsyncElasticsearch(default_sandbox.url),
        }[client_type]()
        async with lmir_es.connect_async(client) as cluster:
            async_index = cluster.index(index.name)
            with pytest.raises(NotFoundError):
                await cluster.index(default_sandbox.generate_name()).search("tea")
            results = await asyncio.gather(
                async_index.search("tea"),
                async_index.rerank("tea", ["c", "b"]),
                async_index.explain("tea", "b"),
            )
            run = {id_: ranking async for id_, ranking in async_index.run(queries)}
        if client_type != "url":
            await client.close()
        return [*results, run]

    expected = [
        index.search("tea"),
        index.rerank("tea", ["c", "b"]),
        index.explain("tea", "b"),
        dict(index.run(queries)),
    ]
    assert asyncio.run(run_async_calls()) == expected


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_async_cluster_is_reusable_across_event_loops(default_sandbox):
    cluster, index = (
        lmir_es.connect_async(default_sandbox.url),
        default_sandbox.create_index(TEA_DOCUMENTS),
    )
    for _ in range(2):
        assert asyncio.run(cluster.index(index.name).search("tea")) == index.search("tea")


def test_cli_does_not_import_async_libraries(default_sandbox):
    result = default_sandbox.run_cli(
        "search",
        default_sandbox.create_index(TEA_DOCUMENTS).name,
        "tea",
        PYTHONPROFILEIMPORTTIME="1",
    )
    assert "urllib3.connectionpool" in result.stderr
    assert not re.search(
        r"aiohttp\.client\b|httpx\._client|opensearchpy|elastic_transport", result.stderr
    )


def test_index_is_thread_safe(default_sandbox):
    index, queries = (
        default_sandbox.create_index(TEA_DOCUMENTS),
        ["tea", "cup lid", "jar", "mug pot"] * 15,
    )
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda q: get_scored_ids(index.search(q)), queries)) == [
            get_scored_ids(r) for _, r in index.run(queries)
        ]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_index_is_usable_after_fork(default_sandbox):
    # By URL, since an application's own client would share its sockets with the child.
    index = lmir_es.connect(default_sandbox.url).index(
        default_sandbox.create_index(TEA_DOCUMENTS).name
    )
    expected = get_scored_ids(index.search("tea"))

    def assert_same_ranking():
        assert get_scored_ids(index.search("tea")) == expected

    child = multiprocessing.get_context("fork").Process(target=assert_same_ranking, daemon=True)
    child.start()
    assert_same_ranking()
    child.join(30)
    assert child.exitcode == 0


def test_authenticates_over_tls_with_custom_ca(default_sandbox, monkeypatch):
    name = default_sandbox.create_index(TEA_DOCUMENTS).name
    basic_authorization = "Basic " + base64.b64encode(f"ann:{SECRET}/@".encode()).decode()

    def check_authorization(request, forward):  # the test servers have no security plugin
        if request.headers.pop("authorization", None) in (basic_authorization, f"ApiKey {SECRET}"):
            return forward(request)
        return ProxyResponse.from_error(401, "security_exception")

    async def search_async(url, **options):
        async with lmir_es.connect_async(url, **options) as cluster:
            return await cluster.index(name).search("tea")

    with Proxy(default_sandbox.url, tls=True) as proxy:
        proxy.intercept = check_authorization
        search_functions = (
            lambda url, **o: lmir_es.connect(url, **o).index(name).search("tea"),
            lambda url, **o: asyncio.run(search_async(url, **o)),
        )
        for search in search_functions:
            with pytest.raises(ClusterError, match=r"not trusted.*--ca-cert"):
                search(proxy.url, api_key=SECRET)
            with pytest.raises(AccessError, match="credentials"):
                search(proxy.url, ca_cert=proxy.ca_file)
            assert search(proxy.url, ca_cert=proxy.ca_file, user="ann", password=f"{SECRET}/@")
            assert search(proxy.url.replace("//", f"//ann:{SECRET}%2F%40@"), ca_cert=proxy.ca_file)
        result = default_sandbox.run_cli(
            "search",
            name,
            "tea",
            LMIR_ES_URL=proxy.url,
            LMIR_ES_API_KEY=SECRET,
            LMIR_ES_CA_CERT=proxy.ca_file,
        )
        assert "tea tea cup" in result.stdout
        assert (
            default_sandbox.run_cli(
                "search", name, "tea", "--url", proxy.url, "--api-key", SECRET, "--insecure"
            ).stdout
            == result.stdout
        )


def test_client_certificate_is_presented_through_a_proxy(default_server_url):
    async def search_async(url, **options):
        async with lmir_es.connect_async(url, **options) as cluster:
            await cluster.index("absent").search_body({})

    with Proxy(default_server_url, tls=True, mutual=True) as server, ForwardProxy() as proxy:
        certificate = server.authority.issue_cert("ann.test").private_key_and_cert_chain_pem
        with certificate.tempfile() as path:
            options = {"ca_cert": server.ca_file, "client_cert": path, "proxy": proxy.url}
            with lmir_es.connect(server.url, **options) as cluster:
                assert cluster.engine()
            with pytest.raises(NotFoundError):
                asyncio.run(search_async(server.url, **options))
    assert {request.method for request in proxy.requests} == {"CONNECT"}


def test_secrets_are_absent_from_reprs_tracebacks_and_logs(closed_port, caplog, monkeypatch):
    monkeypatch.setattr("lmir_es.transport.failures._FIRST_DELAY", 0.0001)
    caplog.set_level(logging.DEBUG)
    host = f"127.0.0.1:{closed_port}"
    urls = [
        f"http://ann:{SECRET}@{host}",
        f"ann:{SECRET}@{host}",
        f"http://ann:{SECRET}#x@{host}",
        f"http://ann:{SECRET}/x@{host}",
        f"http://ann:x,{SECRET}@{host}",
    ]
    outputs = [repr(lmir_es.connect(urls[0])), repr(lmir_es.connect(urls[0]).index("docs"))]
    for cluster, options in [
        *((url, {}) for url in urls),
        (f"http://{host}", {"api_key": f"{SECRET}\nx"}),
        (opensearchpy.OpenSearch(urls[0]), {}),
    ]:
        with pytest.raises(lmir_es.LmirError) as raised:
            lmir_es.connect(cluster, **options).index("docs").search("tea")
        outputs += traceback.format_exception(raised.value)
    assert SECRET not in "".join(outputs) + caplog.text


def test_fails_over_to_next_url(default_sandbox, closed_port):
    unreachable_url = f"http://127.0.0.1:{closed_port}"
    name = default_sandbox.create_index(TEA_DOCUMENTS).name
    for urls in (
        [unreachable_url, default_sandbox.url],
        [unreachable_url, unreachable_url, default_sandbox.url],
    ):
        assert len(lmir_es.connect(urls).index(name).search("tea")) == 3
    with pytest.raises(
        UnavailableError, match=f"cannot reach {unreachable_url}: Connection refused"
    ):
        lmir_es.connect(unreachable_url).engine()


def test_rejects_invalid_url_and_non_cluster_responses(default_sandbox):
    with pytest.raises(InputError, match="expected a URL"):
        lmir_es.connect(42)
    with Proxy(default_sandbox.url) as proxy:
        for body in (b"<html>", b'{"hello": "world"}', b"[1]"):
            proxy.intercept = lambda request, forward, body=body: ProxyResponse.from_json(
                {}
            )._replace(body=body)
            cluster = lmir_es.connect(proxy.url)
            for call in (
                cluster.engine,
                cluster.indices,
                lambda cluster=cluster: cluster.index("docs").search("tea"),
            ):
                with pytest.raises(ClusterError, match="does not respond like"):
                    call()

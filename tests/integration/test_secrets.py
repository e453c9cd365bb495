"""The credentials that each server receives from both drivers, recorded by proxies."""

import asyncio
import gzip
import hashlib
import ssl
import traceback

import pytest
import trustme

import lmir_es
from lmir_es.errors import AccessError, ClusterError
from lmir_es.transport.engine_info import fetch_engine_info
from tests.support.proxy import ForwardProxy, Proxy, ProxyResponse
from tests.support.scores import TEA_DOCUMENTS

SECRET = "s3cr3t"


@pytest.fixture(params=["sync", "async"])
def connector(request, monkeypatch):
    """A function that connects and sends one request, with the sync or the async driver."""
    monkeypatch.setattr("lmir_es.transport.failures._FIRST_DELAY", 0.0001)

    def connect_sync(*url, **options):
        with lmir_es.connect(*url, **options) as cluster:
            return cluster._driver.run(fetch_engine_info())

    async def connect_async(*url, **options):
        async with lmir_es.connect_async(*url, **options) as cluster:
            return await cluster._driver.run(fetch_engine_info())

    if request.param == "sync":
        return connect_sync
    return lambda *url, **options: asyncio.run(connect_async(*url, **options))


def forward_without_authorization(request, forward):  # the test servers have no security plugin
    headers = request.headers.copy()
    headers.discard("authorization")
    return forward(request._replace(headers=headers))


def get_authorization_headers(proxy):
    return {request.headers.get("authorization") for request in proxy.requests}


def test_failover_url_does_not_receive_credentials_of_another_url(default_server_url, connector):
    with Proxy(default_server_url) as first, Proxy(default_server_url) as second:
        first.intercept = lambda request, forward: ProxyResponse.from_json({}, 503)
        assert connector([first.url.replace("//", "//ann:x@"), second.url])
    assert (get_authorization_headers(first), get_authorization_headers(second)) == (
        {"Basic YW5uOng="},
        {None},
    )


def test_environment_api_key_is_sent_only_to_environment_url(
    default_server_url, connector, monkeypatch
):
    with Proxy(default_server_url) as configured, Proxy(default_server_url) as other:
        configured.intercept = forward_without_authorization
        other.intercept = lambda request, forward: ProxyResponse.from_error(
            401, "security_exception"
        )
        monkeypatch.setenv("LMIR_ES_URL", configured.url)
        monkeypatch.setenv("LMIR_ES_API_KEY", SECRET)
        assert connector()
        with pytest.raises(AccessError, match="only to the cluster in LMIR_ES_URL"):
            connector(other.url)

        other.intercept = None
        monkeypatch.delenv("LMIR_ES_URL")
        monkeypatch.setattr("lmir_es.local.start", lambda require_isolation: other.url)
        assert connector()
    assert (get_authorization_headers(configured), get_authorization_headers(other)) == (
        {f"ApiKey {SECRET}"},
        {None},
    )


@pytest.mark.parametrize("proxied", [False, True])
def test_redirects_are_not_followed(default_server_url, connector, proxied):
    with (
        Proxy(default_server_url) as redirecting,
        Proxy(default_server_url) as other,
        ForwardProxy() as proxy,
    ):
        redirect = ProxyResponse.from_json({}, 307)
        redirect.headers["location"] = other.url
        redirecting.intercept = lambda request, forward: redirect
        with pytest.raises(ClusterError, match="redirect"):
            connector(redirecting.url, api_key=SECRET, proxy=proxy.url if proxied else None)
    assert (len(redirecting.requests), other.requests) == (1, [])


@pytest.mark.parametrize("tls", [False, True])
def test_proxy_and_cluster_receive_separate_credentials(
    default_server_url, connector, tls, monkeypatch
):
    with Proxy(default_server_url, tls=tls) as cluster, ForwardProxy() as proxy:
        cluster.intercept = forward_without_authorization
        options = {"api_key": SECRET, "ca_cert": cluster.ca_file}
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.url)
        assert connector(cluster.url, **options)
        assert not proxy.requests

        options["proxy"] = proxy.url.replace("//", f"//ann:{SECRET}@")
        assert connector(cluster.url, **options)
        assert proxy.requests[0].headers["proxy-authorization"] == "Basic YW5uOnMzY3IzdA=="
        assert get_authorization_headers(proxy) == {None if tls else f"ApiKey {SECRET}"}
        assert get_authorization_headers(cluster) == {f"ApiKey {SECRET}"}
        assert not any("proxy-authorization" in request.headers for request in cluster.requests)

        proxy.intercept = lambda request, forward: ProxyResponse.from_json({}, 407)
        with pytest.raises(ClusterError, match=r"proxy.*407") as raised:
            connector(cluster.url, **options)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_credentials_are_not_sent_after_certificate_verification_fails(
    default_server_url, connector
):
    with (
        Proxy(default_server_url, tls=True) as cluster,
        trustme.CA().cert_pem.tempfile() as other_ca_file,
    ):
        mismatched_url = cluster.url.replace("127.0.0.1", "localhost")
        for url, authority in ((mismatched_url, cluster.ca_file), (cluster.url, other_ca_file)):
            with pytest.raises(ClusterError, match="not trusted"):
                connector(url, api_key=SECRET, ca_cert=authority)
    assert not cluster.requests


@pytest.mark.needs_module("rest-root")
def test_authenticates_with_client_certificate(default_server_url, connector):
    with Proxy(default_server_url, tls=True, mutual=True) as cluster:
        client_certificate = cluster.authority.issue_cert("ann.test")
        with (
            client_certificate.cert_chain_pems[0].tempfile() as cert,
            client_certificate.private_key_pem.tempfile() as key,
        ):
            assert connector(cluster.url, ca_cert=cluster.ca_file, client_cert=cert, client_key=key)
        with pytest.raises(ClusterError):
            connector(cluster.url, ca_cert=cluster.ca_file)
    assert len(cluster.requests) == 1


def compute_fingerprint(certificate):
    der = ssl.PEM_cert_to_DER_cert(certificate.bytes().decode())
    return hashlib.sha256(der).digest().hex(":").upper()


@pytest.mark.parametrize("proxied", [False, True])
def test_accepts_ca_certificate_fingerprint(default_server_url, connector, proxied):
    with Proxy(default_server_url, tls=True) as cluster, ForwardProxy() as proxy:
        url = cluster.url.replace("127.0.0.1", "localhost")  # pinning disables the hostname check
        proxy_url = proxy.url.replace("//", "//ann:x@") if proxied else None
        with pytest.raises(ClusterError, match="fingerprint"):
            connector(url, fingerprint="0" * 64, api_key=SECRET, proxy=proxy_url)
        assert not cluster.requests
        fingerprint = compute_fingerprint(cluster.authority.cert_pem)
        assert connector(url, fingerprint=fingerprint, proxy=proxy_url)
    assert [r.headers["proxy-authorization"] for r in proxy.requests] == ["Basic YW5uOng="] * (
        3 if proxied else 0
    )


def test_fingerprint_must_match_server_certificate_or_issuer(default_server_url, connector):
    leaf, unrelated_ca = trustme.CA().issue_cert("a.test"), trustme.CA()

    class UnrelatedChainProxy(Proxy):
        def _create_tls_context(self):
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            chain = leaf.private_key_and_cert_chain_pem.bytes() + unrelated_ca.cert_pem.bytes()
            with trustme.Blob(chain).tempfile() as path:
                context.load_cert_chain(path)
            return context

    with UnrelatedChainProxy(default_server_url, tls=True) as cluster:
        with pytest.raises(ClusterError, match="not trusted"):
            connector(
                cluster.url, fingerprint=compute_fingerprint(unrelated_ca.cert_pem), api_key=SECRET
            )
        assert not cluster.requests
        assert connector(cluster.url, fingerprint=compute_fingerprint(leaf.cert_chain_pems[0]))


def test_cli_compresses_requests_through_proxy(default_sandbox):
    name = default_sandbox.create_index(TEA_DOCUMENTS).name
    with ForwardProxy() as proxy:
        result = default_sandbox.run_cli(
            "search", name, "tea", "--compress", LMIR_ES_PROXY=proxy.url
        )
    assert "tea tea cup" in result.stdout
    assert any(b"tea" in gzip.decompress(request.body) for request in proxy.requests)

"""The proxy, which other tests rely on to inject faults."""

import pytest
import urllib3

from tests.support.proxy import Proxy, ProxyResponse


def send_get(url, **options):
    return urllib3.request("GET", url, retries=False, timeout=30, **options)


@pytest.mark.needs_module("rest-root")
def test_proxy_relays_and_records_over_one_connection(default_server_url):
    with Proxy(default_server_url) as proxy, urllib3.connection_from_url(proxy.url) as pool:
        assert pool.request("HEAD", "/").status == 200
        response = pool.request("POST", "/_analyze?pretty=true", json={"text": "Blue sea"})
        assert [token["token"] for token in response.json()["tokens"]] == ["blue", "sea"]
        assert pool.num_connections == 1
    method, path, headers, _ = request = proxy.requests[1]
    assert (method, path) == ("POST", "/_analyze?pretty=true")
    assert headers["content-type"] == "application/json"
    assert request.json() == {"text": "Blue sea"}


def test_proxy_fakes_errors_drops_and_rewrites(default_server_url):
    def rename_node(request, forward):
        response = forward(request)
        return response.with_json({**response.json(), "name": "renamed"})

    with Proxy(default_server_url) as proxy:
        proxy.intercept = lambda request, forward: ProxyResponse.from_error(429, "busy")
        assert send_get(proxy.url).status == 429
        proxy.intercept = lambda request, forward: None
        with pytest.raises(urllib3.exceptions.ProtocolError):
            send_get(proxy.url)
        proxy.intercept = rename_node
        assert send_get(proxy.url).json() == {
            **send_get(default_server_url).json(),
            "name": "renamed",
        }


def test_proxy_raises_an_error_of_the_intercept_hook(default_server_url):
    with pytest.raises(ZeroDivisionError), Proxy(default_server_url) as proxy:  # noqa: PT012
        proxy.intercept = lambda request, forward: 1 / 0
        with pytest.raises(urllib3.exceptions.ProtocolError):
            send_get(proxy.url)


@pytest.mark.needs_module("rest-root")
def test_tls_proxy_is_trusted_only_with_its_ca(default_server_url):
    with Proxy(default_server_url, tls=True) as proxy:
        with pytest.raises(urllib3.exceptions.SSLError):
            send_get(proxy.url)
        with urllib3.PoolManager(ca_certs=proxy.ca_file) as pool:
            assert pool.request("GET", proxy.url).status == 200

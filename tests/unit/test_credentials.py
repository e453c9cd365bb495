"""Resolution of credentials for each URL. No connection is opened."""

import base64
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmir_es
from lmir_es.errors import InputError
from lmir_es.transport.credentials import resolve_addresses
from lmir_es.transport.tls import create_ssl_context


def resolve_credentials(urls, environment, **options):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(f"LMIR_ES_{name}", value)
        addresses = resolve_addresses(urls.split(","), options)
    headers = (
        address.create_auth_headers().get("authorization", " ").split(" ") for address in addresses
    )
    return [
        base64.b64decode(text).decode() if scheme == "Basic" else text for scheme, text in headers
    ]


API_KEY_ENVIRONMENT, BASIC_AUTH_ENVIRONMENT = {"API_KEY": "k"}, {"USER": "bob", "PASSWORD": "p"}
URL_ENVIRONMENT = {"URL": "https://a.test"}


@pytest.mark.parametrize(
    ("urls", "environment", "options", "expected"),
    [
        ("https://ann@a.test", API_KEY_ENVIRONMENT, {"password": "x"}, ["ann:x"]),
        ("https://ann@a.test", API_KEY_ENVIRONMENT | {"PASSWORD": "p"}, {}, ["ann:p"]),
        ("https://ann:x@a.test", {}, {"user": "ann"}, ["ann:x"]),
        (
            "https://a.test",
            API_KEY_ENVIRONMENT | BASIC_AUTH_ENVIRONMENT,
            {"password": "x"},
            ["bob:x"],
        ),
        ("https://ann:x@a.test,https://cy:y@b.test,https://c.test", {}, {}, ["ann:x", "cy:y", ""]),
        ("https://a.test,https://b.test", {}, {"api_key": "k"}, ["k", "k"]),
        ("https://a.test", API_KEY_ENVIRONMENT, {}, ["k"]),
        (
            "https://A.test:443/,https://b.test",
            API_KEY_ENVIRONMENT | URL_ENVIRONMENT,
            {},
            ["k", ""],
        ),
        (
            "https://a.test:9200,https://a.test/other,http://a.test",
            API_KEY_ENVIRONMENT | URL_ENVIRONMENT,
            {},
            ["", "", ""],
        ),
        ("https://b.test", BASIC_AUTH_ENVIRONMENT | URL_ENVIRONMENT, {"user": "ann"}, ["ann:"]),
        ("https://b.test", API_KEY_ENVIRONMENT | {"URL": "b.test"}, {}, [""]),
        (
            "http://localhost,http://127.0.0.2,http://[::1]",
            BASIC_AUTH_ENVIRONMENT,
            {},
            ["bob:p"] * 3,
        ),
        (
            "http://a.test,http://localhost.a.test,http://127.0.0.1.a.test",
            API_KEY_ENVIRONMENT,
            {},
            [""] * 3,
        ),
        ("http://localhost", API_KEY_ENVIRONMENT, {"proxy": "http://a.test"}, [""]),
        ("http://a.test", API_KEY_ENVIRONMENT, {"allow_http": True}, ["k"]),
        ("http://a.test", API_KEY_ENVIRONMENT | {"ALLOW_HTTP": "1"}, {}, ["k"]),
        ("http://a.test", API_KEY_ENVIRONMENT | {"ALLOW_HTTP": "0"}, {}, [""]),
        ("http://ann:x@a.test", API_KEY_ENVIRONMENT, {}, ["ann:x"]),
    ],
)
def test_credentials_are_resolved_per_url(urls, environment, options, expected):
    assert resolve_credentials(urls, environment, **options) == expected


_URLS = st.builds(
    "{}://{}{}{}".format,
    st.sampled_from(["http", "https"]),
    st.sampled_from(["", "ann@", "ann:x@"]),
    st.sampled_from(["a.test", "b.test", "a.test.b.test", "localhost"]),
    st.sampled_from(["", ":9200", "/path"]),
)


@given(_URLS, _URLS, st.sampled_from([{"API_KEY": "SECRET"}, {"USER": "u", "PASSWORD": "SECRET"}]))
def test_environment_secret_applies_only_to_environment_url(url, environment_url, environment):
    try:
        [credential] = resolve_credentials(url, environment | {"URL": environment_url})
    except InputError:
        assert url.startswith("http:")
        return
    if "SECRET" in credential:
        assert (
            resolve_addresses([url], {})[0].url == resolve_addresses([environment_url], {})[0].url
        )
        assert url.startswith("https:") or "localhost" in url


def test_credentials_over_plain_http_are_rejected():
    with pytest.raises(InputError, match=r"http://a.test.*--allow-http"):
        resolve_credentials("http://a.test", API_KEY_ENVIRONMENT | {"URL": "http://a.test"})


def test_environment_certificate_and_proxy_apply_only_to_environment_url(monkeypatch):
    for name, value in (
        URL_ENVIRONMENT | {"CLIENT_CERT": "me.pem", "PROXY": "http://u:p@proxy.test"}
    ).items():
        monkeypatch.setenv(f"LMIR_ES_{name}", value)
    configured, other = resolve_addresses(["https://a.test", "https://b.test"], {})
    assert (configured.options["client_cert"], other.options.get("client_cert")) == ("me.pem", None)
    assert not other.options.get("proxy")
    assert not resolve_addresses(["https://a.test"], {}, anonymous=True)[0].options["client_cert"]


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        (None, {"api_key": "k"}, "no URL"),
        ("https://a.test", {"password": "x"}, "without a user"),
        ("https://a.test", {"fingerprint": "ab:cd"}, "64 hexadecimal"),
        ("https://a.test", {"fingerprint": "a" * 64, "verify_tls": False}, "only one"),
        ("https://a.test", {"fingerprint": "a" * 64, "proxy": "https://b.test"}, "https proxy"),
        ("http://a.test", {"fingerprint": "a" * 64}, "needs an https URL"),
        ("https://a.test", {"client_cert": "missing.pem"}, "missing.pem"),
        ("https://a.test", {"client_key": "key.pem"}, "without its certificate"),
        ("https://a.test", {"proxy": "proxy:3128"}, "proxy URL"),
        ("https://x.us-east-1.aoss.amazonaws.com", {}, "Serverless"),
    ],
)
def test_connect_rejects_invalid_options(url, options, message):
    with pytest.raises(lmir_es.LmirError, match=message):
        lmir_es.connect(url, **options)


def test_x509_strict_flag_of_python_3_13_is_disabled(monkeypatch):
    strict_context = ssl.create_default_context()  # simulates Python 3.13's default context
    strict_context.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict_context)
    context = create_ssl_context(resolve_addresses(["https://a.test"], {})[0])
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.check_hostname

"""Resolves which credentials are sent to which URL. No message or repr here contains a secret."""

import base64
import ipaddress
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypedDict
from urllib.parse import SplitResult, unquote, urlsplit

from lmir_es.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]
CREDENTIAL_OPTIONS = ("user", "password", "api_key", "client_cert", "client_key")


class UrlOptions(TypedDict, total=False):
    """The options of a connection by URL; see `connect`."""

    user: str | None
    password: str | None
    api_key: str | None
    ca_cert: FilePath | None
    fingerprint: str | None
    client_cert: FilePath | None
    client_key: FilePath | None
    verify_tls: bool
    allow_http: bool
    proxy: str | None
    compress: bool


@dataclass(frozen=True)
class Address:
    """One URL of a cluster, with the credentials and options that apply to that URL only."""

    url: str  # without credentials
    scheme: str
    host: str
    port: int
    path_prefix: str
    user: str | None = field(default=None, compare=False)
    password: str | None = field(default=None, compare=False, repr=False)
    api_key: str | None = field(default=None, compare=False, repr=False)
    options: UrlOptions = field(default_factory=UrlOptions, compare=False, repr=False)
    withheld_reason: str = field(default="", compare=False)
    """Why the credentials in the environment are not sent."""

    @property
    def identity(self) -> tuple[str, str, int, str]:
        """The normalized URL, for comparison."""
        return self.scheme, self.host, self.port, self.path_prefix

    @property
    def is_safe_for_credentials(self) -> bool:
        """Whether the connection is encrypted, is direct to loopback, or has `allow_http`."""
        is_local = _is_loopback(self.host) and not self.options.get("proxy")
        return self.scheme == "https" or is_local or bool(self.options.get("allow_http"))

    def create_auth_headers(self) -> dict[str, str]:
        """Return the `authorization` header, if any; raise `InputError` for a malformed API key."""
        if self.api_key:
            api_key = self.api_key.strip()
            if not (api_key.isascii() and api_key.isprintable()):
                raise InputError("api_key must contain only printable ASCII characters")
            return {"authorization": f"ApiKey {api_key}"}
        if self.user:
            return {"authorization": _encode_basic_auth(self.user, self.password or "")}
        return {}


def resolve_addresses(
    urls: Sequence[str], options: UrlOptions, *, anonymous: bool = False
) -> list[Address]:
    """Return an address for each distinct URL; raise `InputError` for a bad URL or option.

    Credentials come from `options`, else from the URL, else from the environment. With
    `anonymous`, all credentials and the client certificate are dropped.
    """
    if not urls:
        raise InputError("no cluster URL was given")
    addresses = []
    for address in map(parse_address, urls):
        uses_environment = _matches_environment_url(address)
        address = replace(address, options=_apply_defaults(options, uses_environment))
        if anonymous:
            address.options.update({"client_cert": None, "client_key": None})
            addresses.append(replace(address, user=None, password=None))
        else:
            addresses.append(_resolve_credentials(address, uses_environment))
    has_identity = any(address.user or address.api_key for address in addresses)
    if options.get("password") and not anonymous and not has_identity:
        raise InputError("password was given without a user")
    return list(dict.fromkeys(addresses))


def parse_address(url: str) -> Address:
    """Return the address of `url` alone, with nothing from the environment."""
    parts = split_url(url, "cluster")
    return Address(
        remove_credentials(url),
        parts.scheme,
        parts.hostname or "",
        parts.port or (443 if parts.scheme == "https" else 80),
        parts.path.rstrip("/"),
        unquote(parts.username or "") or None,
        unquote(parts.password or "") or None,
    )


def split_url(url: str, role: str) -> SplitResult:
    """Return the parts of `url`; raise `InputError`, naming its `role`, if it is malformed."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or parts.fragment or "@" in parts.path or "\\" in url:
        # The message omits the URL: a malformed one can have a password in any part.
        raise InputError(
            f"a {role} URL must have the form https://host:9200; "
            "percent-encode / \\ ? # and , in a password"
        )
    return parts


def remove_credentials(url: str) -> str:
    """Return the validated `url` without its user, password and trailing slash."""
    parts = urlsplit(url.strip())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def create_proxy_headers(proxy_url: str) -> dict[str, str]:
    """Return the `proxy-authorization` header for the credentials in `proxy_url`, if any."""
    proxy = parse_address(proxy_url)
    if not proxy.user:
        return {}
    return {"proxy-authorization": _encode_basic_auth(proxy.user, proxy.password or "")}


def _encode_basic_auth(user: str, password: str) -> str:
    credentials = f"{user}:{password}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(credentials).decode()}"


def _get_variable(option_name: str) -> str | None:
    return os.environ.get(f"LMIR_ES_{option_name.upper()}") or None


def _matches_environment_url(address: Address) -> bool:
    """Return whether LMIR_ES_URL is unset or lists `address`."""
    if not (urls := _get_variable("url")):
        return True
    try:
        return address.identity in {parse_address(url).identity for url in urls.split(",")}
    except InputError:  # a malformed value matches no address
        return False


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _apply_defaults(explicit: UrlOptions, uses_environment: bool) -> UrlOptions:
    """Return `explicit` completed with the environment's TLS and proxy options."""
    options = explicit.copy()
    has_trust_option = explicit.get("ca_cert") or explicit.get("fingerprint")
    if not has_trust_option and explicit.get("verify_tls", True):
        options["fingerprint"] = _get_variable("fingerprint") if uses_environment else None
        options["ca_cert"] = None if options["fingerprint"] else _get_variable("ca_cert")
    if uses_environment:
        options["proxy"] = explicit.get("proxy") or _get_variable("proxy")
        allows_http = (_get_variable("allow_http") or "").lower() in {"1", "true", "yes"}
        options["allow_http"] = explicit.get("allow_http") or allows_http
        if not explicit.get("client_cert"):
            options["client_cert"] = _get_variable("client_cert")
            options["client_key"] = explicit.get("client_key") or _get_variable("client_key")
    return options


def _resolve_credentials(address: Address, uses_environment: bool) -> Address:
    options = address.options
    if api_key := options.get("api_key"):
        return replace(address, user=None, password=None, api_key=api_key)
    user, password = address.user, address.password or options.get("password")
    if options.get("user"):
        url_password = address.password if options["user"] == address.user else None
        user, password = options["user"], options.get("password") or url_password
    if password:
        return replace(address, user=user or _get_variable("user"), password=password)

    explicit = replace(address, user=user, password=None)
    completed = replace(
        explicit,
        user=user or _get_variable("user"),
        password=_get_variable("password"),
        api_key=None if user else _get_variable("api_key"),
    )
    if not (completed.api_key or (completed.user and completed.password)):
        return completed if uses_environment else explicit
    if not uses_environment:
        return replace(explicit, withheld_reason="they go only to the cluster in LMIR_ES_URL")
    if address.is_safe_for_credentials:
        return completed
    reason = "the connection is unencrypted; use https, --allow-http or LMIR_ES_ALLOW_HTTP=1"
    if user or _get_variable("url"):
        raise InputError(f"the environment's credentials were not sent to {address.url}: {reason}")
    return replace(explicit, withheld_reason=reason)

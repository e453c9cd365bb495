"""Creates a node's TLS context from the connection options, and pins certificates."""

import hashlib
import re
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from lmir_es.errors import InputError
from lmir_es.transport.credentials import Address, UrlOptions, create_proxy_headers


class FingerprintMismatchError(OSError):
    """No certificate in the server's chain has the pinned fingerprint."""


def create_ssl_context(address: Address) -> ssl.SSLContext | None:
    """Return the context for `address`, or None for HTTP; raise `InputError` for a bad option.

    With a fingerprint, the context trusts no certificate until `trust_pinned_certificate` adds one.
    """
    options = address.options
    if options.get("fingerprint"):
        _validate_fingerprint_options(address)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the pin need not be a root CA
    elif address.scheme == "https":
        context = _create_ca_context(options)
    else:
        return None
    _load_client_certificate(context, options)
    return context


def _validate_fingerprint_options(address: Address) -> None:
    options = address.options
    if address.scheme != "https":
        raise InputError(f"fingerprint needs an https URL, not {address.url}")
    if options.get("ca_cert") or not options.get("verify_tls", True):
        raise InputError("--fingerprint excludes --ca-cert and --insecure; give only one")
    if not re.fullmatch(r"[0-9a-f]{64}", _normalize_fingerprint(options)):
        raise InputError("fingerprint must be the 64 hexadecimal digits of a certificate's SHA-256")
    if urlsplit(options.get("proxy") or "").scheme == "https":
        raise InputError("fingerprint cannot be verified through an https proxy; use --ca-cert")


def _normalize_fingerprint(options: UrlOptions) -> str:
    return (options.get("fingerprint") or "").strip().replace(":", "").lower()


def _create_ca_context(options: UrlOptions) -> ssl.SSLContext:
    ca_cert = options.get("ca_cert")
    try:
        context = ssl.create_default_context(cafile=ca_cert)
    except OSError as error:
        raise InputError(f"cannot read the CA certificate {ca_cert}: {error.strerror}") from None
    # Python 3.13's default rejects the CA certificates that older Elasticsearch versions generate.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not options.get("verify_tls", True):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _load_client_certificate(context: ssl.SSLContext, options: UrlOptions) -> None:
    if client_cert := options.get("client_cert"):
        try:
            context.load_cert_chain(client_cert, options.get("client_key"), password=b"")
        except OSError as error:
            raise InputError(
                f"cannot read the client certificate {client_cert} and its unencrypted key: "
                f"{error.strerror}"
            ) from None
    elif options.get("client_key"):
        raise InputError("client_key was given without its certificate, client_cert")


def trust_pinned_certificate(context: ssl.SSLContext, address: Address, timeout: float) -> None:
    """Make the server's certificate with the fingerprint of `address` the CA of `context`.

    Finding it in the chain proves nothing, since anyone can present a CA's certificate. OpenSSL
    verifies the chain against it on each later connection. Raise `OSError` or `HTTPException`.
    """
    fingerprint = _normalize_fingerprint(address.options)
    for certificate in _fetch_certificate_chain(address, timeout):
        if hashlib.sha256(certificate).hexdigest() == fingerprint:
            context.load_verify_locations(cadata=certificate)
            return
    raise FingerprintMismatchError


def _fetch_certificate_chain(address: Address, timeout: float) -> list[bytes]:
    """Return the server's unverified certificates as DER, without sending a request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    _load_client_certificate(context, address.options)
    if proxy_url := address.options.get("proxy"):
        proxy = urlsplit(proxy_url.strip())
        connection = HTTPSConnection(
            proxy.hostname or "", proxy.port or 80, timeout=timeout, context=context
        )
        connection.set_tunnel(address.host, address.port, create_proxy_headers(proxy_url))
    else:
        connection = HTTPSConnection(address.host, address.port, timeout=timeout, context=context)
    with closing(connection):
        connection.connect()
        socket: Any = connection.sock
        if hasattr(socket, "get_unverified_chain"):  # public since Python 3.13
            return list(socket.get_unverified_chain())
        chain = socket._sslobj.get_unverified_chain()
        return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain]

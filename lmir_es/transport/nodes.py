"""A cluster's nodes, independent of the HTTP library: requests, responses, errors and failover."""

import gzip
import re
import ssl
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec

from lmir_es.errors import AccessError, ClusterError, UnavailableError, UnsupportedError
from lmir_es.transport.credentials import Address, split_url
from lmir_es.transport.encoding import decode_json
from lmir_es.transport.failures import AMAZON_SERVERLESS_MESSAGE
from lmir_es.transport.plan import Request, Response
from lmir_es.transport.tls import (
    FingerprintMismatchError,
    create_ssl_context,
    trust_pinned_certificate,
)

CONNECT_TIMEOUT = 5.0
MAX_CONNECTIONS_PER_NODE = 64
_PROXY_ERROR_STATUSES = {502, 503, 504}


class ClusterNode:
    """One URL of a cluster. The constructor validates its options, and does not connect."""

    def __init__(self, address: Address) -> None:
        if address.host.endswith(".aoss.amazonaws.com"):
            raise UnsupportedError(AMAZON_SERVERLESS_MESSAGE)
        self.address = address
        self.proxy_url = address.options.get("proxy") or None
        if self.proxy_url:
            split_url(self.proxy_url, "proxy")
        self.ssl_context = create_ssl_context(address)
        self.is_pin_pending = bool(address.options.get("fingerprint"))
        # Every major version of both engines accepts plain JSON.
        self._headers = {"accept": "application/json", **address.create_auth_headers()}

    def pin_certificate(self, timeout: float = CONNECT_TIMEOUT) -> None:
        """Fetch and trust the certificate with the node's fingerprint. It blocks on the network."""
        assert self.ssl_context
        trust_pinned_certificate(self.ssl_context, self.address, timeout)
        self.is_pin_pending = False

    def encode_request(self, request: Request) -> tuple[str, dict[str, str], bytes | None]:
        """Return the path with its query string, the headers and the body of `request`."""
        target = f"{request.path}?{urlencode(request.params)}" if request.params else request.path
        headers = self._headers | {"content-type": request.content_type}
        body = request.body or None
        if self.address.options.get("compress"):
            headers["accept-encoding"] = "gzip"
            if body:
                headers["content-encoding"] = "gzip"
                body = gzip.compress(body)
        return target, headers, body

    def decode_response(
        self, status: int, content: bytes, response_type: Any
    ) -> Response | ClusterError:
        """Return the response with `content` decoded, or an error if it is not the engine's."""
        url = self.address.url
        if 300 <= status < 400:
            return ClusterError(
                f"{url} responded with a redirect (HTTP {status}), which is never followed; "
                "give the cluster's own URL",
                status=status,
            )
        if status == 401 and (reason := self.address.withheld_reason):
            return AccessError(
                f"{url} requires credentials (HTTP 401); "
                f"those in the environment were not sent, because {reason}",
                status=401,
            )
        try:
            return Response(status, decode_json(content, response_type if status < 300 else Any))
        except (ValueError, msgspec.DecodeError, RecursionError):
            if status >= 300:
                return Response(status, None)
            return ClusterError(f"{url} does not respond like Elasticsearch or OpenSearch")

    def convert_error(self, error: BaseException) -> ClusterError:
        """Return the `ClusterError`, free of secrets, for an `error` of an HTTP library."""
        url = self.address.url
        causes = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError) and hasattr(cause, "verify_message"):
                return ClusterError(
                    f"the certificate of {url} is not trusted ({cause.verify_message}); "
                    "give its CA certificate with --ca-cert or LMIR_ES_CA_CERT"
                )
            if isinstance(cause, FingerprintMismatchError):
                return ClusterError(f"no certificate of {url} has the given fingerprint")
            if isinstance(cause, TimeoutError):
                return UnavailableError(f"{url} did not respond within the timeout", kind="timeout")
        reason = str(getattr(causes[-1], "strerror", None) or causes[-1])
        if "CERTIFICATE_REQUIRED" in reason or "UNKNOWN_CA" in reason:
            return AccessError(f"{url} requires a client certificate that it trusts")
        route = " through the proxy" if self.proxy_url else ""
        reason = re.sub(r"//[^/\s]*@", "//", reason)  # the proxy's URL can contain a password
        return UnavailableError(f"cannot reach {url}{route}: {reason}")


class NodeSelector:
    """Selects the same node until it fails, so that its caches stay warm."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self.nodes = [ClusterNode(address) for address in addresses]
        self.current_node = self.nodes[0]
        self._has_connected = False

    def handle_response(
        self, node: ClusterNode, status: int, content: bytes, response_type: Any
    ) -> Response | ClusterError:
        """Decode a response of `node`, and fail over if `status` is an error of a reverse proxy."""
        self._has_connected = True
        if status in _PROXY_ERROR_STATUSES:
            self._fail_over(node)
        return node.decode_response(status, content, response_type)

    def handle_error(self, node: ClusterNode, error: BaseException) -> ClusterError:
        """Fail over from `node`, and return the `ClusterError` for the HTTP library's `error`."""
        self._fail_over(node)
        converted = node.convert_error(error)
        is_probably_misconfigured = len(self.nodes) == 1 and not self._has_connected
        if is_probably_misconfigured and isinstance(converted, UnavailableError):
            converted.kind = converted.kind or "never_reached"
        return converted

    def _fail_over(self, node: ClusterNode) -> None:
        if self.current_node is node:  # otherwise a concurrent request has already failed over
            self.current_node = self.nodes[(self.nodes.index(node) + 1) % len(self.nodes)]

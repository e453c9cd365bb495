"""A loopback HTTP proxy that records requests and lets a test inject faults.

with Proxy(server_url) as proxy:
    proxy.intercept = lambda request, forward: Response.error(429, "rejected_execution_exception")
"""

import json
import select
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

import trustme
import urllib3
from urllib3 import HTTPHeaderDict

# These describe one connection or one encoding of a body, so each hop sets its own.
_HOP_HEADERS = ("Host", "Connection", "Content-Length", "Transfer-Encoding", "Accept-Encoding")


class ProxyRequest(NamedTuple):
    """A request that the proxy received."""

    method: str
    path: str  # with its query string
    headers: HTTPHeaderDict
    body: bytes

    def json(self) -> Any:
        """Return the decoded body."""
        return json.loads(self.body)


class ProxyResponse(NamedTuple):
    """A response that the proxy sends."""

    status: int
    headers: HTTPHeaderDict
    body: bytes

    @classmethod
    def from_json(cls, value: Any, status: int = 200) -> Self:
        """Return a response whose body is `value` as JSON."""
        headers = HTTPHeaderDict({"Content-Type": "application/json"})
        return cls(status, headers, json.dumps(value).encode())

    @classmethod
    def from_error(
        cls, status: int, error_type: str, reason: str = "faked by the test proxy"
    ) -> Self:
        """Return an error response in the engines' format."""
        cause = {"type": error_type, "reason": reason}
        return cls.from_json({"error": {"root_cause": [cause], **cause}, "status": status}, status)

    def json(self) -> Any:
        """Return the decoded body."""
        return json.loads(self.body)

    def with_json(self, value: Any) -> Self:
        """Return a copy whose body is `value` as JSON."""
        return self._replace(body=json.dumps(value).encode())


# None stands for a connection that is closed without a response.
Forward = Callable[[ProxyRequest], ProxyResponse | None]
Intercept = Callable[[ProxyRequest, Forward], ProxyResponse | None]


class Proxy:
    """Passes requests to `target`, through `intercept(request, forward)` if that is set.

    With `tls`, it serves HTTPS under a new CA whose certificate is in `ca_file`; with `mutual`
    too, it accepts only that CA's clients. With `record=False`, `requests` stays empty. An error in
    `intercept` is raised on leaving the block.
    """

    def __init__(
        self, target: str, *, tls: bool = False, mutual: bool = False, record: bool = True
    ) -> None:
        self.target = target.rstrip("/")
        self.intercept: Intercept | None = None
        self.requests: list[ProxyRequest] = []
        self.url = ""
        self.ca_file = ""
        self._tls = tls
        self._mutual = mutual
        self._record = record
        self._upstream = urllib3.PoolManager(maxsize=64, retries=False, timeout=300)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._server = _Server(
            self._handle_request, self._create_tls_context() if self._tls else None
        )
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()
        self._upstream.clear()
        self._cleanup.close()
        if self._server.errors:
            raise self._server.errors[0]

    def forward(self, request: ProxyRequest) -> ProxyResponse | None:
        """Return the target's response to `request`, or None if the target is unreachable."""
        try:
            response = self._upstream.request(
                request.method,
                self.target + request.path,
                headers=_remove_hop_headers(request.headers),
                body=request.body or None,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError:
            return None
        return ProxyResponse(response.status, response.headers, response.data)

    def _handle_request(self, request: ProxyRequest) -> ProxyResponse | None:
        if self._record:
            self.requests.append(request)
        intercept = self.intercept
        return intercept(request, self.forward) if intercept else self.forward(request)

    def _create_tls_context(self) -> ssl.SSLContext:
        self.authority = authority = trustme.CA()
        self.ca_file = self._cleanup.enter_context(authority.cert_pem.tempfile())
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        leaf = authority.issue_cert("127.0.0.1")
        # Like Elasticsearch, it presents its authority's certificate too.
        chain = leaf.private_key_and_cert_chain_pem.bytes() + authority.cert_pem.bytes()
        with trustme.Blob(chain).tempfile() as path:
            context.load_cert_chain(path)
        if self._mutual:
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class ForwardProxy(Proxy):
    """An HTTP forward proxy, as in HTTP_PROXY. It resolves every host to loopback."""

    def __init__(self) -> None:
        super().__init__("http://127.0.0.1:")

    def forward(self, request: ProxyRequest) -> ProxyResponse | None:
        if request.method == "CONNECT":
            return ProxyResponse.from_json({})
        headers = request.headers.copy()
        headers.discard("Proxy-Authorization")
        return super().forward(
            ProxyRequest(request.method, request.path.split(":", 2)[2], headers, request.body)
        )


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler: Forward, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handler = handler
        self.errors: list[BaseException] = []
        self._connections: set[socket.socket] = set()
        if tls:
            # The handshake then happens on the connection's own thread.
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        # Tests disconnect and reject certificates on purpose.
        if error and not isinstance(error, OSError):
            self.errors.append(error)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _relay_request(self) -> None:
        assert "Transfer-Encoding" not in self.headers, "the proxy reads no chunked requests"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = HTTPHeaderDict(self.headers.items())
        response = self.server.handler(ProxyRequest(self.command, self.path, headers, body))
        if response is None:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        for name, value in _remove_hop_headers(response.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def do_CONNECT(self) -> None:
        headers = HTTPHeaderDict(self.headers.items())
        response = self.server.handler(ProxyRequest(self.command, self.path, headers, b""))
        assert response is not None
        self.send_response_only(response.status)
        self.end_headers()
        self.close_connection = True
        if response.status != 200:
            return
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            peers = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(peers, [], [])[0][0]).recv(1 << 16):
                peers[source].sendall(data)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _relay_request


def _remove_hop_headers(headers: HTTPHeaderDict) -> HTTPHeaderDict:
    remaining = HTTPHeaderDict(headers)
    for name in _HOP_HEADERS:
        remaining.discard(name)
    return remaining

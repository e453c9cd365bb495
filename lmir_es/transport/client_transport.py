"""Sends requests through the application's own Elasticsearch or OpenSearch client."""

import copy
import functools
import inspect
import sys
from typing import Any

import msgspec

from lmir_es.errors import ClusterError, InputError, UnavailableError, UnsupportedError
from lmir_es.transport.encoding import convert_json
from lmir_es.transport.failures import AMAZON_SERVERLESS_MESSAGE, is_retryable
from lmir_es.transport.plan import Request, Response


class _ClientAdapter:
    """Wraps a client, which keeps its own authentication and is closed by the application."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._is_elasticsearch = _is_client(client, "elasticsearch", "Elasticsearch")
        if not self._is_elasticsearch and not _is_client(client, "opensearchpy", "OpenSearch"):
            raise InputError(
                "cluster: expected a URL, a list of URLs, or an Elasticsearch or OpenSearch "
                f"client, not {type(client).__name__}"
            )
        is_async = isinstance(self, AsyncClientTransport)
        if inspect.iscoroutinefunction(client.transport.perform_request) != is_async:
            function_name = "connect" if is_async else "connect_async"
            raise InputError(
                f"pass a client of type {type(client).__name__} to lmir_es.{function_name}"
            )
        if self._is_elasticsearch:
            import elasticsearch

            self._error_types: Any = (elasticsearch.ApiError, elasticsearch.TransportError)
            # The client's own retries have no backoff, and include non-idempotent requests.
            self._get_client = functools.cache(
                lambda timeout: client.options(request_timeout=timeout, max_retries=0)
            )
        else:
            import opensearchpy

            self._error_types = opensearchpy.OpenSearchException
            hosts = client.transport.hosts
            if any(".aoss.amazonaws.com" in str(host.get("host")) for host in hosts):
                raise UnsupportedError(AMAZON_SERVERLESS_MESSAGE)

    def _perform_request(self, request: Request, timeout: float) -> Any:
        """Return the client's response, or an awaitable of it if the client is asynchronous."""
        headers = {"accept": "application/json"}
        if request.body:
            headers["content-type"] = request.content_type
        arguments = {"params": dict(request.params), "headers": headers, "body": request.body}
        if self._is_elasticsearch:
            client = self._get_client(timeout)
            return client.perform_request(request.method, request.path, **arguments)
        transport = self._client.transport
        if not is_retryable(request):
            transport = copy.copy(transport)  # opensearch-py has no per-request max_retries
            transport.max_retries = 0
        return transport.perform_request(request.method, request.path, timeout=timeout, **arguments)

    def _convert_response(self, response: Any, response_type: Any) -> Response | ClusterError:
        if self._is_elasticsearch and response.meta.status >= 300:  # it is in `ignore_status`
            return Response(response.meta.status, response.body)
        body = response.body if self._is_elasticsearch else response
        try:
            return Response(200, convert_json(body, response_type))
        except msgspec.ValidationError:
            return ClusterError("the server does not respond like Elasticsearch or OpenSearch")

    def _convert_error(self, error: Exception) -> Response | ClusterError:
        error_type = type(error).__name__
        if error_type == "UnsupportedProductError":
            return ClusterError(
                "the server is not Elasticsearch: use an OpenSearch client or a URL"
            )
        status = getattr(error, "status_code", None)
        if isinstance(status, int):
            body = getattr(error, "body" if self._is_elasticsearch else "info", None)
            return Response(status, body)
        # The client's own message can contain its URL, including the password.
        message = (
            f"the {type(self._client).__name__} client cannot reach the cluster ({error_type})"
        )
        return UnavailableError(message, kind="timeout" if "Timeout" in error_type else "")


def _is_client(client: Any, module_name: str, class_name: str) -> bool:
    # A client's package is already imported, so this check never has to import either package.
    module = sys.modules.get(module_name)
    classes = (getattr(module, prefix + class_name, ()) for prefix in ("", "Async"))
    return isinstance(client, tuple(classes))


class ClientTransport(_ClientAdapter):
    """A `Transport` over an `Elasticsearch` or `OpenSearch` client."""

    def send(self, request: Request, timeout: float) -> Response | ClusterError:
        """Send `request`, and return its response or the error."""
        try:
            return self._convert_response(
                self._perform_request(request, timeout), request.response_type
            )
        except self._error_types as error:
            return self._convert_error(error)

    def close(self) -> None:
        """Leave the client open."""


class AsyncClientTransport(_ClientAdapter):
    """A `Transport` over an `AsyncElasticsearch` or `AsyncOpenSearch` client."""

    async def send(self, request: Request, timeout: float) -> Response | ClusterError:
        """Send `request`, and return its response or the error."""
        try:
            response = await self._perform_request(request, timeout)
        except self._error_types as error:
            return self._convert_error(error)
        return self._convert_response(response, request.response_type)

    async def close(self) -> None:
        """Leave the client open."""

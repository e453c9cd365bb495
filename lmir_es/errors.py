"""The errors that lmir_es raises. Each message names its cause and contains no secret."""


class LmirError(Exception):
    """The base class of all lmir_es errors."""


class InputError(LmirError, ValueError):
    """A bad argument, model spec, file or row."""


class UnsupportedError(LmirError):
    """The index or the installation does not support the operation."""


class LocalServerError(LmirError):
    """The local OpenSearch could not be installed, started or stopped."""


class ClusterError(LmirError):
    """The cluster rejected a request or returned a partial result.

    Attributes:
        status: The HTTP status, if a response was received.
        kind: The engine's error type, if it reported one.
        body: The engine's error response, if there was one.
    """

    body: object = None

    def __init__(self, message: str, *, status: int | None = None, kind: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind


class UnavailableError(ClusterError):
    """Retries gave no complete result: the cluster is down, overloaded or missing a shard."""


class AccessError(ClusterError):
    """The credentials are wrong or lack a privilege."""


class NotFoundError(ClusterError):
    """The index or the document does not exist."""

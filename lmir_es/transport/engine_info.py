"""Detects which engine a cluster runs, and the capabilities that depend on it."""

from dataclasses import dataclass

from lmir_es.errors import ClusterError
from lmir_es.json_values import Json
from lmir_es.transport.api import call_api
from lmir_es.transport.engine_modules import REST_ROOT, find_missing_module
from lmir_es.transport.plan import Plan


@dataclass(frozen=True)
class EngineInfo:
    """An engine's name, version and capabilities."""

    name: str
    version: str
    bm25_has_k1_factor: bool
    can_disable_concurrent_search: bool  # an index setting disables concurrent segment search
    is_serverless: bool = False  # Elastic Serverless, which rejects shard and replica settings
    excludes_source_vectors: bool = False  # _source omits vectors unless they are requested

    @property
    def full_source_option(self) -> bool | Json:
        """The `_source` option that returns complete documents."""
        return {"exclude_vectors": False} if self.excludes_source_vectors else True

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def _fetch_root() -> Plan[Json]:
    """Return the response to `GET /`, or its `version` from the node if that API is missing."""
    try:
        return dict((yield from call_api("GET", "/")))
    except ClusterError as error:
        if find_missing_module(str(error)) != REST_ROOT:
            raise
    response = yield from call_api("GET", "/_nodes/_local", filter_path="nodes.*.version")
    versions = [node["version"] for node in response.get("nodes", {}).values()]
    return {"version": {"number": next(iter(versions), None)}}


def fetch_engine_info() -> Plan[EngineInfo]:
    """Return the cluster's engine; raise `ClusterError` if the response is not an engine's."""
    response = yield from _fetch_root()
    try:
        version = response["version"]["number"].partition("-")[0]
        release = tuple(map(int, version.split(".")))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise ClusterError("the server does not respond like Elasticsearch or OpenSearch") from None
    if response["version"].get("distribution") == "opensearch":
        return EngineInfo("OpenSearch", version, release < (3,), release >= (2, 17))
    serverless = response["version"].get("build_flavor") == "serverless"
    return EngineInfo(
        "Elasticsearch",
        version,
        bm25_has_k1_factor=True,
        can_disable_concurrent_search=False,
        is_serverless=serverless,
        excludes_source_vectors=serverless or release >= (9, 2),
    )

"""Detects what a security plugin hides from the credentials, with read privileges only.

Field-level security needs no request: the engines omit hidden fields from the mappings.
"""

from itertools import compress

from lmir_es.collection.schema import DocumentSecurity, Schema
from lmir_es.collection.vectors import build_artificial_item, get_field_vector
from lmir_es.errors import ClusterError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.transport.api import run_mtermvectors, run_search
from lmir_es.transport.plan import Plan, catch_error, run_concurrently
from lmir_es.transport.responses import RawHit

_PROFILED_SEARCH: Json = {"size": 0, "query": {"match_none": {}}, "profile": True}
_PROFILE_ERRORS = {
    "when DLS is activated": DocumentSecurity.SCORING_CLAUSE,
    "if document level security is enabled": DocumentSecurity.FILTER,
}


def detect_document_security(schema: Schema) -> Plan[DocumentSecurity]:
    """Return how the role hides documents. Both engines then reject `profile`, and say why."""
    request = schema.build_search(schema.name, _PROFILED_SEARCH)
    error = yield from catch_error(run_search(request), ClusterError)
    if isinstance(error, UnavailableError):
        raise error
    message = str(error) if isinstance(error, ClusterError) else ""
    kinds = (kind for text, kind in _PROFILE_ERRORS.items() if text in message)
    return next(kinds, DocumentSecurity.NONE)


def find_masked_fields(schema: Schema, preference: str) -> Plan[dict[str, frozenset[str]]]:
    """Return, by index name, the masked text fields whose words lmir_es could still read.

    OpenSearch's masking removes a field's terms, but not its stored term vectors, nor the
    sub-fields and the copy that an lmir_es index has.
    """
    masked_fields = yield from run_concurrently(
        _MaskDetector(schema, name, preference).find_fields() for name in schema.indices
    )
    return dict(zip(schema.indices, masked_fields, strict=True))


class _MaskDetector:
    """Finds the fields of one index that have words in `_source`, but no terms."""

    def __init__(self, schema: Schema, index_name: str, preference: str) -> None:
        self._schema, self._index = schema, schema.indices[index_name]
        self._options = {"preference": preference}

    def find_fields(self) -> Plan[frozenset[str]]:
        """Return their names. One round trip suffices unless a field has values but no terms."""
        names = [
            name
            for name, mapping in self._index.properties.items()
            if mapping["type"] == "text"
            and not mapping.keys() & {"parent", "nested", "index"}
            and (self._index.meta or "term_vector" in mapping)
        ]
        if not names:
            return frozenset()
        options = {"field_statistics": True, "per_field_analyzer": dict.fromkeys(names, "keyword")}
        items = [
            build_artificial_item(self._schema, shard, names, dict.fromkeys(names, "any")) | options
            for shard in self._schema.shards
            if shard.index_name == self._index.name
        ]
        responses, *has_values = yield from run_concurrently(
            [run_mtermvectors(items), *(self._find_hits(self._match_values(n)) for n in names)]
        )
        suspects = [
            name
            for name in compress(names, has_values)
            if not any(
                get_field_vector(r, name).field_statistics.get("doc_count") for r in responses
            )
        ]
        is_masked = yield from run_concurrently(map(self._confirm_masking, suspects))
        return frozenset(compress(suspects, is_masked))

    def _match_values(self, name: str) -> Json:
        if self._index.meta and f"{name}.length" in self._index.properties:
            return {"range": {f"{name}.length": {"gt": 0}}}
        return {"exists": {"field": name}}  # which an empty text matches too

    def _find_hits(self, query: Json, source: list[str] | bool = False) -> Plan[list[RawHit]]:
        body = {"size": 1, "terminate_after": 1, "_source": source, "query": query}
        request = self._schema.build_search(self._index.name, body, self._options)
        hits: list[RawHit] = (yield from run_search(request))["hits"]["hits"]
        return hits

    def _confirm_masking(self, name: str) -> Plan[bool]:
        """Rule out statistics that predate the first document, and texts without a token."""
        paths = list(self._index.get_source_paths(name))
        hits = yield from self._find_hits(self._match_values(name), paths)
        source = hits[0].source or {} if hits else {}
        shard = self._schema.get_first_shard(self._index.name)
        [response] = yield from run_mtermvectors(
            [build_artificial_item(self._schema, shard, [name], source)]
        )
        if not get_field_vector(response, name).entries:
            return False
        # This range query is expensive only if it matches. The cluster may forbid it.
        matches = yield from catch_error(
            self._find_hits({"range": {name: {"gte": ""}}}), ClusterError
        )
        if isinstance(matches, UnavailableError):
            raise matches
        return isinstance(matches, ClusterError) or not matches

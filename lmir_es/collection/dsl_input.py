"""Validates and encodes the query DSL that a user passes."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np

from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.transport.encoding import encode_json

Dsl: TypeAlias = Mapping[str, Any]

# These keys of a search body change neither which documents match nor their order.
_IGNORED_BODY_KEYS = {"size", "_source", "fields", "highlight", "aggs", "track_total_hits"}
_OPEN_BOUNDS = {"gt": -math.inf, "gte": -math.inf, "lt": math.inf, "lte": math.inf}
_FLOATS = (float, np.floating)


def parse_query_clause(dsl: Dsl) -> Json:
    """Return the query clause `dsl`, or that of the search body `dsl`, in JSON types.

    Raise `InputError` if it is not one clause, or if the body has a key that affects its hits.
    """
    clause = dsl
    if isinstance(dsl, Mapping) and "query" in dsl:
        clause = dsl["query"]
        if others := sorted(dsl.keys() - {"query", *_IGNORED_BODY_KEYS}):
            raise InputError(f"only the query of a search body can be used, not its {others[0]!r}")
    values = list(clause.values()) if isinstance(clause, Mapping) else []
    if len(values) != 1 or not isinstance(values[0], Mapping):
        raise InputError(
            'query DSL is one clause, such as {"term": {"tenant": "A"}}; '
            "for plain field values, use where"
        )
    return msgspec.json.decode(encode_dsl(clause), type=Json)


def encode_dsl(dsl: Dsl) -> bytes:
    """Return the clause or body `dsl` as JSON; raise `InputError` for a non-finite number."""
    if b"null" in (content := encode_json(dict(dsl))):
        _check_finite(dsl)
    return content


def _check_finite(value: Any, key: str = "") -> None:
    """NaN and the infinities are encoded as null, which the engines read as an open bound."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            _check_finite(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_finite(item, key)
    elif isinstance(value, _FLOATS) and not math.isfinite(value) and value != _OPEN_BOUNDS.get(key):
        raise InputError(f"{key!r} in query DSL needs a finite number, not {value}")

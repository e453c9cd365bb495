"""The `filter_path` parameter, for responses that lmir_es has rewritten."""

import re
from typing import Any

from lmir_es.dsl.wildcards import matches_pattern

Paths = list[tuple[str, ...]]
_REMOVED = object()
_SEPARATOR = re.compile(r"(?<!\\)\.")


def apply_filter_path(response: Any, filter_path: str) -> Any:
    """Return the parts of `response` that the engine would return under `filter_path`."""
    expressions = [path.strip() for path in filter_path.split(",") if path.strip()]
    excluded = [_split_path(path[1:]) for path in expressions if path[0] == "-"]
    included = [_split_path(path) for path in expressions if path[0] != "-"]
    result = _filter_value(response, included or [()], excluded)
    return {} if result is _REMOVED else result


def _split_path(path: str) -> tuple[str, ...]:
    return tuple(segment.replace("\\.", ".") for segment in _SEPARATOR.split(path))


def _filter_value(value: Any, included: Paths, excluded: Paths) -> Any:
    """Each path consists of its unmatched segments, so an empty path has matched."""
    if () in excluded or not included:
        return _REMOVED
    is_included = () in included
    if is_included and not excluded:
        return value
    result: Any
    if isinstance(value, list):
        items = (_filter_value(item, included, excluded) for item in value)
        result = [item for item in items if item is not _REMOVED]
    elif isinstance(value, dict):
        result = {}
        for key, item in value.items():
            remaining: Paths = [()] if is_included else _consume_key(key, included)
            if (
                kept := _filter_value(item, remaining, _consume_key(key, excluded))
            ) is not _REMOVED:
                result[key] = kept
    else:
        return value if is_included else _REMOVED
    return result if result or (is_included and not value) else _REMOVED


def _consume_key(key: str, paths: Paths) -> Paths:
    """A key with dots, as in the `fields` of a hit, is one segment, as it is for the engines."""
    return list({rest for path in paths for rest in _consume_segment(key, path)})


def _consume_segment(name: str, path: tuple[str, ...]) -> Paths:
    if not path:
        return [()]
    if path[0] == "**":
        return [path, *_consume_segment(name, path[1:])]
    return [path[1:]] if matches_pattern(name, path[0]) else []

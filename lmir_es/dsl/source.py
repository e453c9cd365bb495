"""Reads text from `_source`, and filters it as the engines do."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lmir_es.dsl.wildcards import iter_path_prefixes, matches_any
from lmir_es.json_values import Json

_UNMATCHED_PATTERN = "lmir_none*"


class SourceFilter(NamedTuple):
    """The `includes` and `excludes` of a `_source` option. No `includes` means every field."""

    includes: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()

    def add_paths(self, paths: Iterable[str]) -> "SourceFilter":
        """Return a filter that also keeps `paths`, which can be patterns."""
        includes, excludes = self
        for path in paths:
            prefixes = list(iter_path_prefixes(path))
            if includes and not any(matches_any(prefix, includes) for prefix in prefixes):
                includes += (path,)
            if "*" not in path:
                excludes = tuple(
                    pattern
                    for pattern in excludes
                    if not any(matches_any(prefix, [pattern]) for prefix in prefixes)
                )
        # A wildcard in `excludes` selects another filter in Elasticsearch, whose included wildcards
        # span dots, and whose excludes leave other empty objects.
        depends_on_filter = bool(excludes) or _has_wildcard(self.includes)
        if depends_on_filter and _has_wildcard(self.excludes) and not _has_wildcard(excludes):
            excludes += (_UNMATCHED_PATTERN,)
        return SourceFilter(includes, excludes)

    def remove_excludes(self, applied: "SourceFilter") -> "SourceFilter":
        """Return this filter without the excludes of `applied`.

        The engines differ in the empty objects that an exclude leaves, so none is applied twice.
        """
        return self._replace(excludes=tuple(p for p in self.excludes if p not in applied.excludes))

    def keeps_path(self, path: str) -> bool:
        """Return whether the filter keeps the field at `path`."""
        is_included, is_excluded, _ = _match_path(self, path)
        return (is_included or not self.includes) and not is_excluded

    def filter_source(self, source: Json) -> Json:
        """Return the parts of `source` that the filter keeps."""
        return self._filter_object(source, "", not self.includes)

    def _filter_object(self, source: Json, prefix: str, is_parent_included: bool) -> Json:
        result = {}
        for key, value in source.items():
            path = prefix + key
            is_included, is_excluded, may_exclude_children = _match_path(self, path)
            is_included |= is_parent_included
            if is_excluded:
                continue
            if is_included and not may_exclude_children:
                result[key] = value
            elif isinstance(value, dict):
                if (kept := self._filter_object(value, f"{path}.", is_included)) or is_included:
                    result[key] = kept
            elif isinstance(value, list):
                if (items := self._filter_array(value, f"{path}.", is_included)) or is_included:
                    result[key] = items
            elif is_included:
                result[key] = value
        return result

    def _filter_array(self, items: list[Any], prefix: str, is_included: bool) -> list[Any]:
        result: list[Any] = []
        for item in items:
            if isinstance(item, dict):
                result += filter(None, [self._filter_object(item, prefix, is_included)])
            elif isinstance(item, list):
                result += filter(None, [self._filter_array(item, prefix, is_included)])
            elif is_included:
                result.append(item)
        return result


def _has_wildcard(patterns: Iterable[str]) -> bool:
    return any("*" in pattern for pattern in patterns)


@functools.lru_cache(4096)
def _match_path(source_filter: SourceFilter, path: str) -> tuple[bool, bool, bool]:
    """Return whether `path` is included, is excluded, and can have excluded descendants."""
    prefixes = list(iter_path_prefixes(path))
    includes, excludes = source_filter
    literals = (pattern.partition("*") for pattern in excludes)
    return (
        any(matches_any(prefix, includes) for prefix in prefixes),
        any(matches_any(prefix, excludes) for prefix in prefixes),
        any(
            literal.startswith(f"{path}.") or (bool(wildcard) and path.startswith(literal))
            for literal, wildcard, _ in literals
        ),
    )


def iter_source_values(source: Any, path: str) -> Iterator[Any]:
    """Yield the values at the dotted `path`, through objects, arrays and keys that contain dots."""
    if isinstance(source, list):
        for item in source:
            yield from iter_source_values(item, path)
    elif not path:
        yield from [] if source is None else [source]
    elif isinstance(source, Mapping):
        for key, value in source.items():
            if path == key or path.startswith(f"{key}."):
                yield from iter_source_values(value, path[len(key) + 1 :])


def extract_texts(sources: Iterable[Any], patterns: tuple[str, ...]) -> list[list[str]]:
    """For each source, return one text for each path that matches `patterns`, in path order.

    The strings of an array are joined.
    """
    is_selected, texts = _get_path_matcher(patterns), []
    for source in sources:
        strings: dict[str, list[str]] = {}
        _collect_strings(source, "", is_selected, strings)
        texts.append([" ".join(strings[path]) for path in sorted(strings)])
    return texts


@functools.lru_cache(256)
def _get_path_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    return functools.lru_cache(512)(lambda path: matches_any(path, patterns))


def _collect_strings(
    value: Any, path: str, is_selected: Callable[[str], bool], strings: dict[str, list[str]]
) -> None:
    if type(value) is dict:
        for key, item in value.items():
            item_path = f"{path}.{key}" if path else key
            if type(item) is str:
                if is_selected(item_path):
                    strings.setdefault(item_path, []).append(item)
            elif type(item) in (dict, list):
                _collect_strings(item, item_path, is_selected, strings)
    elif type(value) is str:
        if is_selected(path):
            strings.setdefault(path, []).append(value)
    # An array that starts with a float is a vector, so its elements are skipped.
    elif type(value) is list and value and type(value[0]) is not float:
        for item in value:
            _collect_strings(item, path, is_selected, strings)

"""Restores documents as they were loaded, although the engine accepts only what fits the mapping.

Loading removes the values that do not fit from their key, and stores both versions of that key:
`{"tags": ["a"], "lmir_aside": {"given": {"tags": ["a", {"b": 1}]}, "kept": {"tags": ["a"]}}}`.
"""

from collections.abc import Iterable
from typing import Any

ASIDE_FIELD = "lmir_aside"
UNINDEXED_FIELD = "lmir_unindexed"  # the names of the fields in which a value was not indexed
PARENT_FIELD = "lmir_parent"  # the id of the document that a passage is part of
FILE_FIELD = "lmir_file"  # the `path`, `digest` and `id` of the file that a document was read from
DECIMAL_FIELD = "lmir_decimal"  # the decimal separators of its localized numbers, as `price=,`
LOADING_FIELDS = (FILE_FIELD, DECIMAL_FIELD)  # kept by reindexing, and omitted from hits


def restore_source(source: Any) -> Any:
    """Return `source` with the values that loading removed put back."""
    if not source or ASIDE_FIELD not in source:
        return source
    restored = dict(source)
    aside = restored.pop(ASIDE_FIELD)
    kept = aside.get("kept", {})
    for key, value in aside.get("given", {}).items():
        if restored.get(key) == kept.get(key):  # unless another client has updated the key since
            restored[key] = value
    return restored


def add_aside_paths(fields: Iterable[str]) -> list[str]:
    """Return the `_source` includes that `restore_source` needs for `fields`."""
    prefixes = ("", f"{ASIDE_FIELD}.given.", f"{ASIDE_FIELD}.kept.")
    return [prefix + field for field in fields for prefix in prefixes]

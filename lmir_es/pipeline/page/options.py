"""The options that turn a search into a page of results."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from lmir_es.errors import InputError
from lmir_es.limits import MAX_K
from lmir_es.pipeline.request import SearchOptions, is_integer_between

_DEFAULT_FACET_SIZE = 10
_MAX_FACET_SIZE = 10_000
_PERCENTAGE = re.compile(r"(100|\d\d?)%")


class PageOptions(SearchOptions, total=False):
    """The page options. If any is set, the hits are the matches of the corrected query."""

    offset: int
    """The number of hits to skip."""
    total: bool
    """Count the hits that paging can reach."""
    highlight: bool | Sequence[str]
    """Snippets of the ranked fields, or of those named, as HTML."""
    facets: Sequence[str] | Mapping[str, int]
    """Count the hits by the 10 most frequent values of each field, or by as many as given."""
    collapse: str | None
    """Keep only the best hit for each value of this field."""
    min_match: int | str | None
    """The minimum number of query words in a hit: a count, or a percentage such as "75%"."""
    prefix: bool
    """The last word may be a prefix."""
    syntax: bool
    """Parse "quoted phrases", +required and -excluded words."""


_PAGE_KEYS = PageOptions.__optional_keys__ - SearchOptions.__optional_keys__


def has_page_options(options: PageOptions) -> bool:
    """Return whether `options` ask for a page of results."""
    return options.get("offset") is not None or any(map(options.get, _PAGE_KEYS))


def remove_page_options(options: PageOptions) -> SearchOptions:
    """Return `options` without the page options."""
    return cast(
        SearchOptions, {name: value for name, value in options.items() if name not in _PAGE_KEYS}
    )


def parse_offset(options: PageOptions, k: int) -> int:
    """Return the `offset` option; raise `InputError` if it is out of range for `k`."""
    offset = options.get("offset") or 0
    if not is_integer_between(offset, 0, MAX_K - k):
        raise InputError(
            f"offset must be an integer >= 0, with offset + k at most {MAX_K:,}, not {offset!r}"
        )
    return int(offset)


def parse_facets(options: PageOptions) -> dict[str, int]:
    """Return the number of values for each facet; raise `InputError` if one is out of range."""
    facets = options.get("facets") or ()
    if not isinstance(facets, Mapping):
        return dict.fromkeys(parse_field_names(facets), _DEFAULT_FACET_SIZE)
    for name, size in facets.items():
        if not is_integer_between(size, 1, _MAX_FACET_SIZE):
            raise InputError(
                f"the size of facet {name!r} must be from 1 to {_MAX_FACET_SIZE:,}, not {size!r}"
            )
    return dict(facets)


def parse_field_names(value: Any) -> list[str]:
    """Return one field name or several as a list; raise `InputError` for anything else."""
    names = list(value) if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"expected a field name or a list of field names, not {value!r:.60}")
    return names


def parse_min_match(min_match: int | str, word_count: int) -> int:
    """Return a count from 1 to `word_count`. A percentage is rounded down, as in the engines."""
    if percentage := _PERCENTAGE.fullmatch(str(min_match)):
        return max(1, word_count * int(percentage[1]) // 100)
    if not re.fullmatch(r"[1-9]\d{0,8}", str(min_match)):
        raise InputError(
            f'min_match must be an integer >= 1 or a percentage such as "75%", not {min_match!r}'
        )
    return max(1, min(word_count, int(min_match)))

"""Recognize columns by their conventional names, and parse ids."""

import logging
import re
import reprlib
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

from lmir_es.errors import InputError
from lmir_es.limits import DOUBLE_INTEGER_LIMIT

# The origin of a row, such as `file:line`, and its values.
Row = tuple[str, dict[str, Any]]

# Each tuple is in order of preference. A passage's row often has its document's id too, and
# PyTerrier's `docid` is an internal number.
PASSAGE_ID = ("pid", "passage_id")
PARENT_ID = ("doc_id", "document_id", "corpus_id", "did")
DOC_ID = (*PASSAGE_ID, "docno", *PARENT_ID)
ITEM_ID = ("chunk_id", "product_id", "item_id", "article_id", "sku", "asin")
QUERY_ID = ("query_id", "qid", "topic_id", "question_id")
ID = ("_id", "id", "编号")
TITLE = ("title", "headline", "标题")
TEXT = (
    *("text", "contents", "content", "body", "page_content", "passage", "abstract", "document"),
    *("description", "正文", "内容", "文本"),
)
QUERY_TEXT = ("query", "query_text", "question", "查询", "问题")
# Quepid identifies a query by its text.
JUDGED_QUERY = (*QUERY_ID, "topic", *QUERY_TEXT)
GRADE = (
    *("relevance", "rel", "grade", "rating", "label", "esci_label", "judgement", "judgment"),
    "score",
)


_SURROGATE = re.compile(r"[\ud800-\udfff]")

logger = logging.getLogger(__name__)


class Cells(dict[str, Any]):
    """A row of CSV, TSV or a workbook, in which numbers and booleans may be strings."""


class SemicolonSeparatedCells(Cells):
    """A row of a semicolon-separated file, which locales with a decimal comma export."""


@dataclass(frozen=True)
class Columns:
    """The column names of documents or queries. None selects the conventional names.

    Args:
        id: The column of ids.
        title: The column of titles.
        text: The column of texts.
    """

    id: str | None = None
    title: str | None = None
    text: str | None = None


DEFAULT_COLUMNS = Columns()


def _normalize_name(name: str) -> str:
    """Map `Query ID`, `query-id` and `queryId` to one name, but keep `_id` distinct from `id`."""
    return re.sub(r"(?<=.)[\s_-]", "", name.strip().casefold())


@lru_cache(maxsize=256)
def find_column(keys: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    """Return the key in `keys` that matches the earliest of `names`, or None."""
    normalized = {_normalize_name(key): key for key in reversed(keys)}
    for name in names:
        if name in keys:
            return name
        if _normalize_name(name) in normalized:
            return normalized[_normalize_name(name)]
    return None


def find_columns(keys: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """Return the keys in `keys` that match any of `names`, in the order of `names`."""
    matches = (find_column(keys, (name,)) for name in names)
    return [key for key in dict.fromkeys(matches) if key is not None]


def _format_hint(role: str) -> str:
    if role in ("id", "title", "text"):
        return f"select the column with --{role}-column"
    if role.startswith("hit's"):
        return "name a run's columns query_id, doc_id and score"
    return "select the columns with --qrels-columns QUERY,DOCUMENT,GRADE"


def log_column_choice(origin: str, role: str, chosen: str, candidates: Iterable[str]) -> None:
    """Log that the column `chosen` has `role`, if there are other `candidates`."""
    if others := " or ".join(repr(key) for key in candidates if key != chosen):
        logger.warning(
            "%s: the %s is %r, not %s; %s", origin, role, chosen, others, _format_hint(role)
        )


def build_ambiguous_column_error(origin: str, role: str, candidates: Iterable[str]) -> InputError:
    """Return the error for several `candidates` for the column with `role`."""
    alternatives = " or ".join(map(repr, candidates))
    return InputError(f"{origin}: ambiguous {role} column: {alternatives}; {_format_hint(role)}")


def build_missing_column_error(
    origin: str, role: str, names: Sequence[str], keys: Iterable[str]
) -> InputError:
    """Return the error for `keys` that include none of the `names` for `role`."""
    actual = ", ".join(reprlib.repr(key) for key in list(keys)[:20])
    expected = ", ".join(names[:4])
    return InputError(
        f"{origin}: no {role} column ({expected}) among {actual}; {_format_hint(role)}"
    )


def build_empty_file_error(path: str, record_kind: str) -> InputError:
    """Return the error for an empty file, which usually indicates a failed export."""
    return InputError(f"{'standard input' if path == '-' else path} contains no {record_kind}")


def get_fallback_name(key: str, used_names: Container[str]) -> str:
    """Return a name outside `used_names` for the reserved `key`, such as `original_id`."""
    name = f"original_{key.lstrip('_')}"
    return get_fallback_name(name, used_names) if name in used_names else name


def rename_reserved_keys(row: dict[str, Any], *reserved: str) -> dict[str, Any]:
    """Return a copy of `row` in which the `reserved` keys have their fallback names."""
    return {
        get_fallback_name(key, row) if key in reserved else key: value for key, value in row.items()
    }


def parse_id(value: object, origin: str) -> str:
    """Return `value` as a string id; raise `InputError` if it is empty or has another type."""
    if isinstance(value, str) and value:
        if not value.isascii() and _SURROGATE.search(value):
            raise InputError(f"{origin}: the id {value!a} is not valid Unicode")
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    # pandas stores integers as floats when a column has missing values.
    if isinstance(value, float) and value.is_integer() and abs(value) < DOUBLE_INTEGER_LIMIT:
        return str(int(value))
    if value is None or isinstance(value, str):
        raise InputError(f"{origin}: an id is empty")
    raise InputError(f"{origin}: the id {reprlib.repr(value)} must be a string; put it in quotes")

"""Choose the columns of a table of judgements or of hits."""

import logging
import re
from collections.abc import Mapping
from typing import NamedTuple

from lmir_es.formats._columns import (
    DOC_ID,
    GRADE,
    ID,
    ITEM_ID,
    JUDGED_QUERY,
    PARENT_ID,
    PASSAGE_ID,
    build_ambiguous_column_error,
    build_missing_column_error,
    find_column,
    find_columns,
    log_column_choice,
)
from lmir_es.formats._tables import TableLayout

RANK_OR_SCORE = "rank or score"
_SCORE = ("score", "_score", "rank", RANK_OR_SCORE)
_DOCUMENT = (*DOC_ID, *ITEM_ID, "doc", "document")
_NOT_A_DOCUMENT = (*JUDGED_QUERY, "case_id")  # a Quepid case is a set of queries
_ANY_ID = re.compile(r"(?i:.[\s_-]id)$|[a-z]I[dD]$")

logger = logging.getLogger(__name__)


class PairColumns(NamedTuple):
    """The columns of the query id, the document id, and the grade or score."""

    query: str
    document: str
    value: str | None = None  # if None, every pair has the grade 1


def build_pair_layout(role_prefix: str, headerless: Mapping[int, tuple[str, ...]]) -> TableLayout:
    """Return a layout whose header needs a query column and one other known column."""
    return TableLayout(
        {
            f"{role_prefix}query id": JUDGED_QUERY,
            f"{role_prefix}document id": (*_DOCUMENT, *ID, *GRADE, *_SCORE),
        },
        headerless,
    )


def find_document_column(keys: tuple[str, ...], origin: str, role: str) -> tuple[str, list[str]]:
    """Return the document id column among `keys`, and the candidates that it was chosen from."""
    # A plain `id` is often a row number, so it has no priority over other id columns.
    id_keys = [
        key for key in keys if _ANY_ID.search(key) and not find_column((key,), _NOT_A_DOCUMENT)
    ]
    for names in (("docno",), PASSAGE_ID, (*PARENT_ID, *ITEM_ID), ("doc", "document"), ("_id",)):
        if matches := find_columns(keys, names):
            break
    else:
        matches = [*find_columns(keys, ID), *id_keys]
    if not matches:
        raise build_missing_column_error(
            origin, role, ("doc_id", "docno", "product_id", "id"), keys
        )
    if len(matches) > 1:
        raise build_ambiguous_column_error(origin, role, matches)
    return matches[0], find_columns(keys, (*_DOCUMENT, *ID)) if matches != ["docno"] else []


def find_judgement_columns(keys: tuple[str, ...], origin: str, log_choices: bool) -> PairColumns:
    """Return the columns of judgements; raise `InputError` if one is missing or ambiguous."""
    if (query := find_column(keys, JUDGED_QUERY)) is None:
        raise build_missing_column_error(origin, "query id", JUDGED_QUERY, keys)
    document, candidates = find_document_column(keys, origin, "document id")
    grade = find_column(keys, GRADE)
    # Any further column might be the grade under another name.
    if grade is None and set(keys) - {document, *find_columns(keys, (*JUDGED_QUERY, *ID))}:
        raise build_missing_column_error(origin, "grade", GRADE, keys)
    if log_choices:
        log_column_choice(origin, "document id", document, candidates)
        if not find_column((document,), (*_DOCUMENT, *ID)):
            logger.warning("%s: the document id is the column %r", origin, document)
        if grade is None:
            logger.warning("%s: there is no grade column, so every pair has the grade 1", origin)
        else:
            log_column_choice(origin, "grade", grade, find_columns(keys, GRADE))
    return PairColumns(query, document, grade)


def find_run_columns(keys: tuple[str, ...], origin: str, log_choices: bool) -> PairColumns:
    """Return the columns of a run; raise `InputError` if one is missing or ambiguous."""
    if (query := find_column(keys, JUDGED_QUERY)) is None:
        raise build_missing_column_error(origin, "hit's query id", JUDGED_QUERY, keys)
    document, candidates = find_document_column(keys, origin, "hit's id")
    if (score := find_column(keys, _SCORE)) is None:
        raise build_missing_column_error(origin, "hit's score", _SCORE[:3], keys)
    if log_choices:
        log_column_choice(origin, "hit's id", document, candidates)
    return PairColumns(query, document, score)

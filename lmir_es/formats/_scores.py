"""Read judgements and runs. Both assign a number to pairs of a query and a document."""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from lmir_es.errors import InputError
from lmir_es.formats._binary import is_binary_table, read_binary_rows
from lmir_es.formats._columns import (
    ID,
    JUDGED_QUERY,
    Row,
    build_empty_file_error,
    find_column,
    parse_id,
)
from lmir_es.formats._exports import flatten_exports
from lmir_es.formats._grades import GradeParser
from lmir_es.formats._json import looks_like_json
from lmir_es.formats._pairs import (
    RANK_OR_SCORE,
    PairColumns,
    build_pair_layout,
    find_document_column,
    find_judgement_columns,
    find_run_columns,
)
from lmir_es.formats._rows import Source, get_path, read_object_rows, read_text_rows, resolve_file
from lmir_es.formats._tables import TableLayout, has_header
from lmir_es.formats._text import TextReader
from lmir_es.formats._trec import unescape_id

Qrels: TypeAlias = dict[str, dict[str, int]]
Run: TypeAlias = dict[str, dict[str, float]]

_Value = TypeVar("_Value")
# 1,234 may have a thousands separator, so it does not match and is rejected later.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(?!\d{3}$)\d+)([eE][-+]?\d+)?")
# The Microblog track's topic MB051 is 51 in its qrels. pandas writes 51.0 if values are missing.
_TOPIC_NUMBER = re.compile(r"(?:MB)?(\d{1,30})(?:\.0)?")
_COMMENTS = re.compile(r"(?:\s*+(?:#|<SYSDESC>).*+)*+\s*+")  # NTCIR runs start with <SYSDESC>
_TREC_FIELD = re.compile(r"\S+", re.ASCII)  # an id may contain non-ASCII spaces


@dataclass(frozen=True)
class _PairFormat:
    """The differences between reading judgements and reading runs."""

    name: str  # the entity type in ir_datasets
    layout: TableLayout
    find_columns: Callable[[tuple[str, ...], str, bool], PairColumns]
    trec_fields: tuple[str, ...]
    typical_line: re.Pattern[str]
    any_line: re.Pattern[str]  # all that trec_eval accepts; may also match a table's title


_TREC_RUN = ("query_id", "Q0", "doc_id", "rank", "score", "tag")
_QRELS = _PairFormat(
    "qrels",
    build_pair_layout("", {3: ("query_id", "doc_id", "score")}),
    find_judgement_columns,
    ("query_id", "iteration", "doc_id", "score"),
    re.compile(
        r"\S++([ \t]++Q?0[ \t]++| ++[\d.]++ ++|\t[\d.]++\t)\S++[ \t]++L?[-+\d.]++\s*+$", re.A
    ),
    # Exclude a table row with three cells that contain spaces.
    re.compile(r"(?!(?:[^\t,;]*+[\t,;]){2}[^\t,;]*+$)(\S++\s++){3}[-+\d.]++\s*+$", re.A),
)
_RUN = _PairFormat(
    "scoreddocs",
    build_pair_layout("hit's ", {6: _TREC_RUN, 3: ("query_id", "doc_id", RANK_OR_SCORE)}),
    find_run_columns,
    _TREC_RUN,
    re.compile(r"\S++[ \t]++(Q?0[ \t]++\S++|\S++ ++\S++)[ \t]++\d++[ \t]", re.I | re.A),
    re.compile(r"(\S++\s++){4}[-+]?([\d.]++(e[-+]?\d++)?|inf)\s++\S", re.I | re.A),
)


def read_qrels(
    source: Source,
    *,
    encoding: str | None = None,
    columns: Sequence[str] | None = None,
    grades: Mapping[Any, int] | None = None,
    queries: Iterable[str] = (),
) -> Qrels:
    """Read relevance judgements.

    Args:
        source: A file, a BEIR directory, `-`, an `irds:` id, a mapping, rows or a data frame.
        encoding: The encoding of a text file. The default is UTF-8.
        columns: The names of the query, document and (optionally) grade columns.
        grades: The integer grade of each label.
        queries: Query ids whose spelling of topic numbers to adopt, so that 51 becomes 051.

    Returns:
        The grade of each judged document, by query id and document id.

    Raises:
        InputError: A row is invalid, a label is unknown, or the file is empty.
    """
    if (path := get_path(source)) is not None:
        splits = [f"qrels/{file.name}" for file in Path(path).glob("qrels/*.tsv*")]
        path = resolve_file(path, "qrels/test.tsv", "qrels", *(splits if len(splits) == 1 else ()))
        if path is None:
            raise InputError(f"{source} contains no qrels/test.tsv; specify the qrels file")
    grade_parser = GradeParser(grades or {})
    pair_format = _QRELS if columns is None else _build_qrels_format(columns)
    reader = _PairReader(pair_format, grade_parser.parse)
    qrels = reader.read(source if path is None else path, encoding)
    if path is not None and not qrels:
        raise build_empty_file_error(path, "judgements")
    # Parsed as TREC qrels, the `query document 0 0` of CACM and CISI would silently score 0.
    if path and all(judgements == {"0": 0} for judgements in qrels.values()):
        raise InputError(
            f"{path}: every document is '0', with the grade 0; if the lines are "
            "`query document 0 0`, keep two columns and add the header query_id, doc_id"
        )
    if label_grades := grade_parser.resolve_labels(is_trec=reader.is_trec):
        for judgements in qrels.values():
            judgements.update(
                {doc: label_grades[key] for doc, key in judgements.items() if key in label_grades}
            )
    return align_query_ids(qrels, queries)


def read_run(source: Source, *, encoding: str | None = None) -> Run:
    """Read a run. As in trec_eval, scores take precedence over ranks.

    Args:
        source: A file, `-`, an `irds:` id, a mapping, rows, a data frame or `Index.run` output.
        encoding: The encoding of a text file. The default is UTF-8.

    Returns:
        The score of each hit, by query id and document id. Ranks become negative scores.

    Raises:
        InputError: A row is invalid, or a query has the same document twice.
    """
    reader = _PairReader(_RUN, _parse_score)
    run = reader.read(source, encoding)
    if reader.value_key == RANK_OR_SCORE and not _contains_ranks(run, reader.origin):
        return run
    if find_column((reader.value_key or "",), ("rank", RANK_OR_SCORE)):
        return {query: {doc: -rank for doc, rank in hits.items()} for query, hits in run.items()}
    return run


def read_frame_hits(
    frame: Any, score_columns: Sequence[str] = ("score", "_score")
) -> list[tuple[str, float | None]]:
    """Return each row of `frame` as its document id and the first of `score_columns`, or None."""
    hits = []
    for origin, row in read_object_rows(frame, _RUN.layout, _RUN.name):
        keys = tuple(row)
        # Without a query column the rows are documents, so `id` is a document id.
        id_names = ("_id",) if find_column(keys, JUDGED_QUERY) else ("_id", "docno", *ID)
        doc_key = find_column(keys, id_names) or find_document_column(keys, origin, "hit's id")[0]
        score = row.get(find_column(keys, tuple(score_columns)) or "score")
        hits.append((parse_id(row[doc_key], origin), score))
    return hits


def align_query_ids(table: dict[str, _Value], queries: Iterable[str]) -> dict[str, _Value]:
    """Return `table` with its topic numbers spelled as in `queries`, where the match is unique."""

    def index_by_number(ids: Iterable[str]) -> dict[int, str]:
        numbers = {id_: int(match[1]) for id_ in ids if (match := _TOPIC_NUMBER.fullmatch(id_))}
        counts = Counter(numbers.values())
        return {number: id_ for id_, number in numbers.items() if counts[number] == 1}

    table_ids, query_ids = index_by_number(table), index_by_number(map(str, queries))
    renames = {id_: query_ids[number] for number, id_ in table_ids.items() if number in query_ids}
    return {renames.get(id_, id_): value for id_, value in table.items()}


def _build_qrels_format(columns: Sequence[str]) -> _PairFormat:
    if isinstance(columns, str) or len(columns) not in (2, 3) or not all(columns):
        raise InputError(f"columns must name the query, document and grade columns: {columns!r}")
    roles = zip(("query id", "document id", "grade"), columns, strict=False)
    layout = TableLayout({role: (name,) for role, name in roles}, {})
    return replace(
        _QRELS,
        layout=layout,
        find_columns=lambda keys, origin, _: PairColumns(
            *layout.find_required_columns(keys, origin)
        ),
    )


def _parse_score(value: Any, origin: str) -> float:
    try:
        if (score := float(value)) == score:
            return score
    except (ValueError, TypeError, OverflowError):
        pass
    actual = reprlib.repr(value)
    raise InputError(f"{origin}: expected a number such as 1.5 as the score, found {actual}")


def _contains_ranks(run: Run, origin: str) -> bool:
    """Return whether an unnamed third column has ranks, as in MS MARCO, rather than scores."""
    columns = [list(hits.values()) for hits in run.values()]
    if not all(value.is_integer() for column in columns for value in column):
        return False
    # Descending integers could be either.
    if all(column[0] in (0, 1) and column == sorted(set(column)) for column in columns):
        return True
    raise InputError(
        f"{origin}: the third column may be a rank or a score; add a header, such as "
        "query_id, doc_id, rank"
    )


class _PairReader:
    """Accumulates the grades or scores of one source."""

    def __init__(self, pair_format: _PairFormat, parse: Callable[[Any, str], Any]) -> None:
        self.pair_format, self.parse = pair_format, parse
        self.values: dict[str, dict[str, Any]] = {}
        self.is_trec = False
        # The origin and the value column of a table's first row.
        self.origin = ""
        self.value_key: str | None = None

    def read(self, source: Source, encoding: str | None) -> dict[str, dict[str, Any]]:
        """Return the values in `source`, by query id and document id."""
        layout = self.pair_format.layout
        if isinstance(source, Mapping):
            self._add_mapping("mapping", source.items())
        elif (path := get_path(source)) is None:
            self._add_objects(source)
        elif is_binary_table(path):
            self._add_rows(read_binary_rows(path, layout))
        elif self._looks_like_trec(text := TextReader(path, encoding)):
            self._add_trec(text)
        else:
            rows = read_text_rows(
                text, layout, lambda origin, root: self._add_mapping(origin, root.items())
            )
            self._add_rows(rows)
        return self.values

    def _add(self, query_id: str, doc_id: str, value: Any, origin: str) -> None:
        number = self.parse(value, origin)
        if (documents := self.values.get(query_id)) is None:
            documents = self.values[query_id] = {}
        if doc_id in documents and (self.pair_format is _RUN or documents[doc_id] != number):
            raise InputError(
                f"{origin}: query {query_id!r} has document {doc_id!r} twice, "
                f"with {documents[doc_id]} and {number}"
            )
        documents[doc_id] = number

    def _add_objects(self, source: Any) -> None:
        if isinstance(source, Iterator | Sequence | ItemsView) and not isinstance(source, str):
            source = iter(source)
            first = list(islice(source, 1))
            source = chain(first, source)
            match first:
                case [(_, hits)] if isinstance(hits, Mapping) or _is_ranking(hits):
                    self._add_mapping("pairs", source)  # what `Index.run` yields
                    return
        self._add_rows(read_object_rows(source, self.pair_format.layout, self.pair_format.name))

    def _add_mapping(self, origin: str, items: Iterable[tuple[Any, Any]]) -> Iterable[Row]:
        for key, documents in items:
            query_id, query_origin = parse_id(key, origin), f"{origin}, query {key!r}"
            if _is_ranking(documents):
                documents = _deduplicate_hits(zip(documents.ids, documents.scores, strict=True))
            elif hasattr(documents, "columns"):
                documents = _deduplicate_hits(read_frame_hits(documents))
            elif not isinstance(documents, Mapping):
                raise InputError(f"{query_origin}: expected a mapping from document ids to numbers")
            self.values.setdefault(query_id, {})
            for doc_id, value in documents.items():
                self._add(query_id, parse_id(doc_id, query_origin), value, query_origin)
        return ()

    def _looks_like_trec(self, text: TextReader) -> bool:
        line = _COMMENTS.sub("", text.head, count=1).partition("\n")[0]
        if looks_like_json(text) and " Q0 " not in line:
            return False
        if self.pair_format.typical_line.match(line):
            return True
        may_be_trec = self.pair_format.any_line.match(line) is not None
        return may_be_trec and not has_header(text, self.pair_format.layout)

    def _add_trec(self, text: TextReader) -> None:
        self.is_trec = True
        names = self.pair_format.trec_fields
        width, score_index = len(names), names.index("score")
        for number, line in text.read_lines():
            fields = line.split() if line.isascii() else _TREC_FIELD.findall(line)
            if not fields or fields[0].startswith(("#", "<SYSDESC>")):
                continue
            origin = f"{text.name}:{number}"
            # Words may follow a run's tag.
            if len(fields) < width or (len(fields) > width and self.pair_format is not _RUN):
                raise InputError(
                    f"{origin}: expected {width} fields ({' '.join(names)}), found {len(fields)}"
                )
            self._add(unescape_id(fields[0]), unescape_id(fields[2]), fields[score_index], origin)

    def _add_rows(self, rows: Iterable[Row]) -> None:
        keys: tuple[str, ...] | None = None
        for origin, row in flatten_exports(rows):
            if keys != (keys := tuple(row)):
                columns = self.pair_format.find_columns(keys, origin, not self.origin)
                query_key, doc_key, value_key = columns
                if not self.origin:
                    self.origin, self.value_key = origin, value_key
                elif value_key != self.value_key and (not value_key or self.pair_format is _RUN):
                    raise InputError(f"{origin}: the column {self.value_key!r} is missing")
            value = 1 if value_key is None else row[value_key]
            if value in ("", None) and str(value_key).lower() == "rating":
                continue  # Quepid also exports unrated pairs
            if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
                value = value.replace(",", ".")
            self._add(
                parse_id(row[query_key], origin), parse_id(row[doc_key], origin), value, origin
            )


def _is_ranking(value: object) -> bool:
    return hasattr(value, "ids") and hasattr(type(value), "scores")


def _deduplicate_hits(hits: Iterable[tuple[str, float | None]]) -> dict[str, float | None]:
    """Keep the first, best hit of each id. Two indices behind an alias may share an id."""
    scores: dict[str, float | None] = {}
    for doc_id, score in hits:
        scores.setdefault(doc_id, score)
    return scores

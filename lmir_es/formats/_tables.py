"""Read CSV and TSV, as spreadsheets save them and as scripts write them."""

import csv
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._columns import (
    Cells,
    Row,
    SemicolonSeparatedCells,
    build_missing_column_error,
    find_column,
    find_columns,
)
from lmir_es.formats._text import TextReader, build_size_error
from lmir_es.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_LINES

_DELIMITERS = "\t,;|"
HEADER_SEARCH_LINES = 30  # for a header, below a title or notes
_TOTAL_LABELS = {"Total", "TOTAL", "Totals", "Grand Total", "合计", "总计"}
_LABEL = re.compile(r"[^\W\d]{3,}( [^\W\d]+){0,2}")

_Line = tuple[int, str]  # with its number
_Lines = Iterator[_Line]
# The number of lines above the first row, the delimiter, and the names of the columns.
_TableStart = tuple[int, str, list[str]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableLayout:
    """The columns that one kind of table is expected to have."""

    # The accepted names of each required column, by role.
    required: Mapping[str, tuple[str, ...]]
    # The column names of a table without a header, by column count.
    headerless: Mapping[int, tuple[str, ...]]
    # Whether the first column is an id, which distinguishes a row from a header or a sentence.
    has_id_column: bool = False

    def count_required_columns(self, keys: tuple[str, ...]) -> int:
        """Return how many of the required columns are among `keys`."""
        return sum(find_column(keys, names) is not None for names in self.required.values())

    def find_required_columns(self, keys: tuple[str, ...], origin: str) -> list[str]:
        """Return the key of each required column; raise `InputError` if one is missing."""
        required_keys = []
        for role, names in self.required.items():
            if (key := find_column(keys, names)) is None:
                raise build_missing_column_error(origin, role, names, keys)
            required_keys.append(key)
        return required_keys


def read_table_rows(text: TextReader, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows of the CSV or TSV in `text`; raise `InputError` for a malformed row."""
    first_lines = _get_first_lines(text)
    if not first_lines:  # the head is blank, but rows may follow it
        if any(_has_content(line) for _, line in text.read_lines()):
            raise InputError(f"{text.name}:1: too many blank lines before the first row")
        return
    header_start = _find_header(text, first_lines, layout, _DELIMITERS)
    if not (header_start or layout.has_id_column):
        header_start = _find_header(text, first_lines, layout, " ")
    skipped_count, delimiter, header = header_start or _infer_headerless_start(
        text, first_lines, layout
    )
    names = resolve_column_names(header, f"{text.name}:{skipped_count}")
    unnamed = [name for name, label in zip(names, header, strict=True) if not label]
    width = len(names)
    row_type = SemicolonSeparatedCells if delimiter == ";" else Cells
    # Scripts write TSV unquoted, so with only id and text columns, extra tabs belong to the text.
    allows_tabs_in_text = (
        layout.has_id_column and width == 2 and find_column((names[1],), layout.required["text"])
    )
    for number, cells in _read_records(
        text.name, islice(text.read_lines(), skipped_count, None), delimiter, width
    ):
        if allows_tabs_in_text and delimiter == "\t" and len(cells) > 2:
            cells = [cells[0], "\t".join(cells[1:])]
        cells = [cell.strip() for cell in cells]
        # Concatenated files repeat their header.
        if not any(cells) or (header_start and cells[:width] == header):
            continue
        if len(cells) < width or any(cells[width:]):
            if not layout.has_id_column and cells[0].startswith("#"):
                continue
            raise InputError(
                f"{text.name}:{number}: expected {width} columns separated by {delimiter!r}, "
                f"found {len(cells)}"
            )
        row = row_type(zip(names, cells, strict=False))
        for name in unnamed:
            if not row[name]:
                del row[name]
        if not is_total_row(origin := f"{text.name}:{number}", cells[0], row, layout):
            yield origin, row


def is_total_row(origin: str, first: object, row: dict[str, Any], layout: TableLayout) -> bool:
    """Return whether `row` is a spreadsheet's total: its `first` cell is a label, with no text."""
    if not layout.has_id_column or first not in _TOTAL_LABELS:
        return False
    if any(row[key] for key in find_columns(tuple(row), layout.required["text"])):
        return False
    logger.warning("%s: skipped the row %r, which has no text", origin, first)
    return True


def resolve_column_names(header: Sequence[str], origin: str) -> list[str]:
    """Return `header` with empty names filled in; raise `InputError` on a duplicate name."""
    names = [name or f"column_{index}" for index, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        raise InputError(f"{origin}: two columns have the same name")
    return names


def has_header(text: TextReader, layout: TableLayout) -> bool:
    """Return whether `text` has a header with the required columns of `layout`."""
    return _find_header(text, _get_first_lines(text), layout, _DELIMITERS) is not None


def _has_content(line: str) -> bool:
    return bool(line.strip(_DELIMITERS + ' "'))


def _get_first_lines(text: TextReader) -> list[_Line]:
    """Return the first non-empty lines, without Excel's `sep=` line."""
    lines = enumerate(text.head.split("\n"), 1)
    non_empty = (item for item in lines if _has_content(item[1]) and item[1][:-1] != "sep=")
    return list(islice(non_empty, HEADER_SEARCH_LINES))


def _split_cells(line: str, delimiter: str) -> list[str]:
    """Split the start of `line` leniently, to classify it as a header, a title or a row."""
    reader = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(
    text: TextReader, first_lines: list[_Line], layout: TableLayout, delimiters: str
) -> _TableStart | None:
    for index, (number, line) in enumerate(first_lines):
        # Split a line with tabs only at tabs: its text may contain words such as "id, text".
        for delimiter in delimiters[0] if "\t" in line.strip() else delimiters:
            cells = _split_cells(line, delimiter)
            if layout.count_required_columns(tuple(cells)) < len(layout.required):
                continue
            for title_number, title in first_lines[:index]:
                cell_count = sum(map(bool, _split_cells(title, delimiter)))
                if not _is_comment(title) and cell_count >= len(cells):
                    raise InputError(
                        f"{text.name}:{title_number}: this may be a row, but the header is on line "
                        f"{number}; delete the line or move it below the header"
                    )
            return number, delimiter, cells
    return None


def _infer_headerless_start(
    text: TextReader, first_lines: list[_Line], layout: TableLayout
) -> _TableStart:
    first_lines = [item for item in first_lines if not _is_comment(item[1])] or first_lines
    first, line = first_lines[0]
    for delimiter in "\t" if "\t" in line else _DELIMITERS + " " * (not layout.has_id_column):
        cells = _split_cells(line, delimiter)
        if layout.has_id_column and len(cells) == 1 and delimiter in line:
            cells.append("")  # a blank text
        # An extra tab is a third column only if every row has one.
        if layout.has_id_column and delimiter == "\t" and _has_stray_tabs(first_lines):
            cells = cells[:2]
        fits = len(cells) in layout.headerless
        if fits and _is_row(cells, first_lines[1:], delimiter, layout):
            return first - 1, delimiter, list(layout.headerless[len(cells)])
    # Report the missing column for the line that is most likely the header.
    candidates = [(n, tuple(_split_cells(line, d))) for n, line in first_lines for d in _DELIMITERS]
    number, keys = max(
        candidates, key=lambda r: (layout.count_required_columns(r[1]), -r[0], len(r[1]))
    )
    missing_role = min(
        layout.required, key=lambda role: find_column(keys, layout.required[role]) is not None
    )
    error = build_missing_column_error(
        f"{text.name}:{number}", missing_role, layout.required[missing_role], keys
    )
    hint = "".join(f"; with no header, a row is {', '.join(n)}" for n in layout.headerless.values())
    max_cell_count = max(len(_split_cells(line, d)) for d in _DELIMITERS + " ")
    if "query id" in layout.required and max_cell_count == 2:
        hint = "; for pairs with no grade, add the header query_id, doc_id"
    raise InputError(f"{error}{'' if layout.count_required_columns(keys) else hint}")


def _has_stray_tabs(first_lines: list[_Line]) -> bool:
    return len(first_lines) == 1 or any(line.count("\t") == 1 for _, line in first_lines)


def _is_comment(line: str) -> bool:
    return line.startswith("# ") and "\t" not in line


def _is_row(
    cells: list[str], following_lines: list[_Line], delimiter: str, layout: TableLayout
) -> bool:
    """Return whether the first line is a row, and not a title or a header with unknown names."""
    if not layout.has_id_column:
        return bool(re.search(r"\d", cells[-1])) or not layout.count_required_columns(tuple(cells))
    if " " in cells[0]:
        return False
    if re.search(r"\d", cells[0]):
        return True
    if layout.count_required_columns(tuple(cells)) or not cells[1]:
        return False
    numbered = all(re.search(r"\d", line.partition(delimiter)[0]) for _, line in following_lines)
    return not (following_lines and numbered and all(_LABEL.fullmatch(cell) for cell in cells))


def _read_records(
    name: str, lines: _Lines, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    for number, line in lines:
        if '"' not in line:
            yield number, line.split(None if delimiter == " " else delimiter)
            continue
        origin, record_lines = f"{name}:{number}", [line]
        feed = _read_record_lines(origin, record_lines, lines)
        try:
            cells = next(csv.reader(feed, delimiter=delimiter, strict=True, skipinitialspace=True))
        except csv.Error as error:
            if delimiter != "\t":
                raise InputError(f"{origin}: a quoted cell is not closed: {error}") from None
            # Scripts write TSV with no quoting, so there a stray quote is part of the text.
            yield from enumerate((raw.split("\t") for raw in record_lines), number)
            continue
        spans_rows = any(raw.count("\t") == width - 1 for raw in record_lines[1:])
        if delimiter == "\t" and spans_rows and any("\t" in c.partition("\n")[2] for c in cells):
            raise InputError(
                f"{origin}: a quote opens a cell that spans the following rows; "
                "remove the quote, or use CSV or JSONL"
            )
        yield number, cells


def _read_record_lines(origin: str, record_lines: list[str], lines: _Lines) -> Iterator[str]:
    """Yield the lines of one record to the CSV reader, appending them to `record_lines`."""
    size = len(record_lines[0])
    yield record_lines[0] + "\n"
    for _, line in lines:
        size += len(line) + 1
        if size > MAX_DOCUMENT_BYTES or len(record_lines) > MAX_DOCUMENT_LINES:
            raise build_size_error(f"{origin} (possibly an unclosed quote)")
        record_lines.append(line)
        yield line + "\n"

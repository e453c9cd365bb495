"""Read binary tables: Parquet files and Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._columns import Cells, Row
from lmir_es.formats._extras import import_extra
from lmir_es.formats._tables import (
    HEADER_SEARCH_LINES,
    TableLayout,
    is_total_row,
    resolve_column_names,
)
from lmir_es.formats._text import build_read_error
from lmir_es.json_values import to_json_value
from lmir_es.limits import DOUBLE_INTEGER_LIMIT, MAX_WORKBOOK_BYTES

_BINARY_PATH = re.compile(
    r"(?P<workbook>.*?\.xlsx)(#(?P<sheet>[^/]+))?|.*\.parquet", re.I | re.DOTALL
)
_BATCH_ROWS = 256


def is_binary_table(path: object) -> bool:
    """Return whether `path` names a Parquet file or a workbook."""
    return bool(_BINARY_PATH.fullmatch(str(path)))


def read_binary_rows(path: str, layout: TableLayout) -> Iterator[Row]:
    """Yield the rows of `path`. `book.xlsx#Name` selects one sheet of a workbook."""
    if (name := _BINARY_PATH.fullmatch(path)) and name["workbook"]:
        return _read_workbook(name["workbook"], name["sheet"], layout)
    return _read_parquet(path)


def _read_parquet(path: str) -> Iterator[Row]:
    arrow = import_extra("pyarrow", "parquet", path)
    parquet = import_extra("pyarrow.parquet", "parquet", path)
    try:
        # Given a string, pyarrow would open s3://... as a URL.
        with open(path, "rb") as stream, parquet.ParquetFile(stream) as file:  # noqa: PTH123
            names = [name for name in file.schema_arrow.names if name != "__index_level_0__"]
            batches = file.iter_batches(_BATCH_ROWS, columns=resolve_column_names(names, path))
            rows = (row for batch in batches for row in read_arrow_rows(batch))
            for number, row in enumerate(rows, 1):
                origin = f"{path}, row {number}"
                yield origin, to_json_value(row, origin)
    # Some values have no Python equivalent: a date after 9999, or a map with a duplicate key.
    except (OSError, arrow.ArrowException, ValueError, OverflowError, KeyError) as error:
        raise build_read_error(path, error) from error


def read_arrow_rows(batch: Any) -> list[dict[str, Any]]:
    """Return the rows of the Arrow record batch `batch`."""
    for index, field in enumerate(batch.schema):
        if field.type == "float":  # 19.99, not the 19.9899997711 that widening gives
            batch = batch.set_column(index, field.name, batch[index].cast("string").cast("double"))
    rows: list[dict[str, Any]] = batch.to_pylist(maps_as_pydicts="strict")
    return rows


def _read_workbook(path: str, sheet_name: str | None, layout: TableLayout) -> Iterator[Row]:
    calamine = import_extra("python_calamine", "xlsx", path)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
            if unpacked_size > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES >> 30} GB unpacked"
                raise InputError(f"{path}: larger than the limit of {limit}; save it as CSV")
        with calamine.CalamineWorkbook.from_path(path) as book:
            if sheet_name not in (None, *book.sheet_names):
                raise InputError(f"{path} has no sheet {sheet_name!r}, only {book.sheet_names}")
            names = [sheet_name] if sheet_name else book.sheet_names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            non_empty = [sheet for sheet in sheets if sheet.start]
    except (OSError, zipfile.BadZipFile, calamine.CalamineError) as error:
        raise build_read_error(path, error) from error
    if not non_empty:
        return
    headers = {sheet.name: _find_header(sheet, layout) for sheet in non_empty}
    best_count = max(layout.count_required_columns(header) for _, header in headers.values())
    sheet, *ties = [
        s for s in non_empty if layout.count_required_columns(headers[s.name][1]) == best_count
    ]
    name = f"{path}#{sheet.name}"
    header_line, header = headers[sheet.name]
    layout.find_required_columns(header, f"{name}:{header_line}")
    if ties:
        raise InputError(
            f"{path}: the sheet is ambiguous: {sheet.name!r} or {ties[0].name!r}; "
            f"select one, as in {name!r}"
        )
    names = resolve_column_names(header, f"{name}:{header_line}")
    for number, cells in islice(enumerate(sheet.iter_rows(), 1), header_line, None):
        origin = f"{name}:{number}"
        values = [_convert_cell(cell, origin) for cell in cells]
        columns = zip(names, header, values, strict=True)
        row = Cells((key, cell) for key, label, cell in columns if label or cell is not None)
        is_blank = all(value is None for value in values)
        if not (is_blank or is_total_row(origin, values[0], row, layout)):
            yield origin, row


def _find_header(sheet: Any, layout: TableLayout) -> tuple[int, tuple[str, ...]]:
    """Return the row number and the cells of the most likely header."""
    first_rows = islice(sheet.iter_rows(), sheet.start[0] + HEADER_SEARCH_LINES)
    rows = (tuple(str(_convert_cell(cell, "") or "") for cell in row) for row in first_rows)
    return max(
        enumerate(rows, 1), key=lambda row: (layout.count_required_columns(row[1]), any(row[1]))
    )


def _convert_cell(cell: Any, origin: str) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    # Excel stores every number as a float.
    is_integer = isinstance(cell, float) and cell.is_integer() and abs(cell) < DOUBLE_INTEGER_LIMIT
    return int(cell) if is_integer else to_json_value(cell, origin)

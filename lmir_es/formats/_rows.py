"""Read rows from a file, a data frame, an iterable or an ir_datasets id."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from lmir_es.errors import InputError
from lmir_es.formats._binary import read_arrow_rows
from lmir_es.formats._columns import Row
from lmir_es.formats._exports import is_export
from lmir_es.formats._extras import import_extra
from lmir_es.formats._frames import read_pandas_rows, read_polars_rows
from lmir_es.formats._frameworks import convert_document_objects, is_document_object
from lmir_es.formats._json import looks_like_json, read_json_rows
from lmir_es.formats._tables import TableLayout, read_table_rows
from lmir_es.formats._text import TextReader, get_suffix
from lmir_es.json_values import to_json_value

# A path, "-", "irds:<id>", a mapping, an iterable of rows or a data frame.
Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]

_LINE_SUFFIXES = {".jsonl", ".ndjson"}
JSON_SUFFIXES = {".json", *_LINE_SUFFIXES}


def get_path(source: Source) -> str | None:
    """Return `source` as a path, or None if it is in memory or an ir_datasets id."""
    if isinstance(source, str) and source.startswith("irds:"):
        return None
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def resolve_file(path: str, *names: str) -> str | None:
    """Return `path` or, for a directory, the first of `names` that it contains, or None."""
    if path == "-" or not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir can raise)
        return path
    candidates = (Path(path, name + extension) for name in names for extension in ("", ".gz"))
    return next((str(file) for file in candidates if file.is_file()), None)


def read_text_rows(
    text: TextReader,
    layout: TableLayout,
    read_keyed_object: Callable[[str, dict[str, Any]], Iterable[Row]],
) -> Iterator[Row]:
    """Read JSON or a table. `read_keyed_object` handles a single JSON object keyed by id."""
    if not looks_like_json(text) and get_suffix(text.name) not in JSON_SUFFIXES:
        return read_table_rows(text, layout)
    rows = read_json_rows(text)
    first_rows = list(islice(rows, 2))
    is_list = text.head.lstrip()[:1] == "[" or get_suffix(text.name) in _LINE_SUFFIXES
    if (
        is_list
        or len(first_rows) != 1
        or layout.count_required_columns(tuple(first_rows[0][1]))
        or is_export(first_rows[0][1])
    ):
        return chain(first_rows, rows)
    origin, root = first_rows[0]
    list_keys = [key for key, value in root.items() if isinstance(value, list)]
    if len(list_keys) == 1 and all(isinstance(item, dict) for item in root[list_keys[0]]):
        items = enumerate(root[list_keys[0]], 1)  # a wrapper, such as {"queries": [...]}
        return ((f"{origin}, item {number}", item) for number, item in items)
    return iter(read_keyed_object(origin, root))


def build_keyed_row(key: object, value: object, layout: TableLayout) -> dict[str, Any]:
    """Return the row for an item of `{id: text}` or `{id: {"text": ...}}`."""
    fields = value if isinstance(value, Mapping) else {layout.required["text"][0]: value}
    return {**fields, layout.required["id"][0]: key}


def read_object_rows(source: Any, layout: TableLayout, kind: str) -> Iterator[Row]:
    """Yield the rows of a `source` that is not a file. `kind` is ir_datasets' entity type."""
    name = "row"
    if isinstance(source, str):
        name, source = f"{source}, row", _load_dataset(source.removeprefix("irds:"), kind)
    elif hasattr(source, "itertuples"):  # pandas
        source = read_pandas_rows(source)
    elif hasattr(source, "iter_rows"):  # polars
        source = read_polars_rows(source)
    elif hasattr(source, "to_batches"):  # an Arrow table
        source = (row for batch in source.to_batches(1000) for row in read_arrow_rows(batch))
    elif is_document_object(source):
        source = [source]
    elif not isinstance(source, Iterable):
        raise InputError(f"expected a path, rows or a data frame, not {type(source).__name__}")
    for number, row in enumerate(convert_document_objects(source), 1):
        origin = f"{name} {number}"
        if hasattr(row, "_asdict"):
            row = row._asdict()
        elif isinstance(row, tuple | list) and len(row) in layout.headerless:
            row = dict(zip(layout.headerless[len(row)], row, strict=True))
        if not isinstance(row, Mapping):
            raise InputError(f"{origin}: expected a mapping, not {type(row).__name__}")
        yield origin, to_json_value(row, origin)


def _load_dataset(name: str, kind: str) -> Iterable[Any]:
    ir_datasets = import_extra("ir_datasets", "datasets", "irds:")
    try:
        dataset = ir_datasets.load(name)
    except KeyError:
        raise InputError(f"ir_datasets has no dataset {name!r}") from None
    if not getattr(dataset, f"has_{kind}")():
        raise InputError(f"irds:{name} has no {kind}; try one of its subsets")
    rows: Iterable[Any] = getattr(dataset, f"{kind}_iter")()
    return rows

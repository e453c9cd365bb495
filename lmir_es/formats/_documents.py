"""Stream documents from any source in constant memory."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lmir_es.errors import InputError
from lmir_es.formats._binary import is_binary_table, read_binary_rows
from lmir_es.formats._columns import (
    DEFAULT_COLUMNS,
    DOC_ID,
    ID,
    ITEM_ID,
    PARENT_ID,
    TEXT,
    TITLE,
    Columns,
    Row,
    build_ambiguous_column_error,
    build_empty_file_error,
    build_missing_column_error,
    find_column,
    find_columns,
    get_fallback_name,
    log_column_choice,
    parse_id,
    rename_reserved_keys,
)
from lmir_es.formats._directories import TEXT_SUFFIXES, list_document_files
from lmir_es.formats._json import looks_like_json
from lmir_es.formats._markdown import split_front_matter, strip_data_uris
from lmir_es.formats._rows import (
    Source,
    build_keyed_row,
    get_path,
    read_object_rows,
    read_text_rows,
    resolve_file,
)
from lmir_es.formats._seen import SeenIds
from lmir_es.formats._tables import TableLayout, has_header
from lmir_es.formats._text import TextReader, build_size_error, get_suffix
from lmir_es.formats._trec import looks_like_sgml, read_trec_documents
from lmir_es.json_values import to_json_value
from lmir_es.limits import MAX_DOCUMENT_BYTES, MAX_ID_BYTES, MAX_NESTING
from lmir_es.source_fields import FILE_FIELD

_BATCH_ROWS = 1000
_BATCH_BYTES = 8 << 20
_ID_AND_TEXT = re.compile(r"([^\s:]*\w)\t[^\t]*\t*")  # not "1." or "Note:", nor a time

_MARKDOWN_SUFFIXES = {".md", ".markdown"}
_ID_NAMES = (*ID, *DOC_ID, *ITEM_ID)

# Takes a source path and the default document id of each file in it (None for a file of rows).
# Returns the metadata to store with each file's documents, with the id to use under "id".
FileRegistrar = Callable[[Path, dict[Path, str | None]], Mapping[Path, dict[str, str]]]

logger = logging.getLogger(__name__)


class Document(NamedTuple):
    """A document as it will be stored.

    Attributes:
        id: The document's id.
        source: `title`, `text` and the row's other keys.
        origin: Its location in the input, such as `file:line`.
    """

    id: str
    source: dict[str, Any]
    origin: str


def read_documents(
    *sources: Source,
    encoding: str | None = None,
    columns: Columns = DEFAULT_COLUMNS,
    register_files: FileRegistrar | None = None,
) -> Iterator[Document]:
    """Stream the documents of `sources`.

    Args:
        sources: Files, directories, `-`, `irds:` ids, rows or data frames.
        encoding: The encoding of text files. The default is UTF-8.
        columns: The names of the id, title and text columns.
        register_files: A callback that assigns ids and metadata to the files of a directory.

    Returns:
        An iterator over the documents, in input order.

    Raises:
        InputError: A row is invalid or an id is duplicated. Earlier batches have been yielded.
    """
    logged_keys: set[tuple[str, ...]] = set()
    with closing(SeenIds()) as seen_ids:
        for source in sources:
            initial_count = seen_ids.count
            for rows, names, file in _read_source(source, encoding, columns, register_files):
                for batch in _convert_batches(rows, names, logged_keys):
                    seen_ids.add(batch)
                    for document in batch if file else ():
                        document.source[FILE_FIELD] = file
                    yield from batch
            if seen_ids.count == initial_count and (path := get_path(source)):
                raise build_empty_file_error(path, "documents")


def _build_layout(columns: Columns) -> TableLayout:
    ids = (columns.id,) if columns.id else _ID_NAMES
    # A title column is enough to detect a header. `_require_text` validates it for all formats.
    texts = (columns.text,) if columns.text else (*TEXT, *_get_title_names(columns))
    headerless = {2: ("id", "text")} if columns == DEFAULT_COLUMNS else {}
    return TableLayout({"id": ids, "text": texts}, headerless, has_id_column=True)


def _get_text_names(columns: Columns) -> tuple[str, ...]:
    return (columns.text,) if columns.text else TEXT


def _get_title_names(columns: Columns) -> tuple[str, ...]:
    return (columns.title,) if columns.title else TITLE


def _read_source(
    source: Source, encoding: str | None, columns: Columns, register_files: FileRegistrar | None
) -> Iterator[tuple[Iterable[Row], Columns, dict[str, str] | None]]:
    """Yield the rows, the column names and the metadata of each file in `source`."""
    layout = _build_layout(columns)
    if isinstance(source, Mapping):
        one_row = layout.count_required_columns(tuple(map(str, source))) == len(layout.required)
        rows = [source] if one_row else (build_keyed_row(*item, layout) for item in source.items())
        yield read_object_rows(rows, layout, "docs"), columns, None
    elif (path := get_path(source)) is None:
        yield map(_flatten_document, read_object_rows(source, layout, "docs")), columns, None
    elif (file := resolve_file(path, "corpus.jsonl")) and is_binary_table(file):
        yield read_binary_rows(file, layout), columns, None
    elif file and not _is_single_document(text := TextReader(file, encoding), layout):
        yield *_read_collection(text, columns), None
    else:
        root = Path(path)
        ids: dict[Path, str | None] = {root: root.name}
        if not file:
            ids = {
                file_path: file_path.relative_to(root).as_posix() if is_single_document else None
                for file_path, is_single_document in list_document_files(root)
            }
        registered = register_files(root, ids) if register_files else {}
        for file_path, doc_id in ids.items():
            metadata = registered.get(file_path)
            if doc_id:
                content = text if file else TextReader(str(file_path), encoding)
                row = _read_single_document(content, metadata["id"] if metadata else doc_id)
                yield [row], DEFAULT_COLUMNS, metadata
            elif is_binary_table(file_path):
                yield read_binary_rows(str(file_path), layout), columns, metadata
            else:
                yield *_read_collection(TextReader(str(file_path), encoding), columns), metadata


def _is_single_document(text: TextReader, layout: TableLayout) -> bool:
    if get_suffix(text.name) != ".txt":
        return get_suffix(text.name) in TEXT_SUFFIXES
    if looks_like_json(text) or looks_like_sgml(text) or has_header(text, layout):
        return False
    # Spreadsheets save TSV as .txt, but plain text may contain tabs too.
    lines = [line for line in text.head.split("\n", 30)[:30] if line.strip()]
    rows = [match[1] for line in lines if (match := _ID_AND_TEXT.fullmatch(line))]
    if len(set(rows)) < max(len(lines), 2) or not any(map(str.isdigit, "".join(rows))):
        return True
    logger.warning("%s: each line is read as an id, a tab and a text", text.name)
    return False


def _read_single_document(text: TextReader, doc_id: str) -> Row:
    """Return a text file as one row, with its front matter as columns."""
    row: dict[str, Any] = {}
    body = text.read_all()
    if get_suffix(text.name) in _MARKDOWN_SUFFIXES:
        row, body = split_front_matter(body, text.name)
    title_key = find_column(tuple(row), TITLE) or "title"
    if row.get(title_key) in (None, ""):
        stem = Path(text.name.removesuffix(".gz")).stem
        row[title_key] = " ".join(re.split(r"[-_\s]+", stem)).strip()
    row = rename_reserved_keys(row, "_id", "text")
    return text.name, row | {"_id": doc_id, "text": strip_data_uris(body)}


def _read_collection(text: TextReader, columns: Columns) -> tuple[Iterable[Row], Columns]:
    if looks_like_sgml(text):
        return read_trec_documents(text), DEFAULT_COLUMNS
    layout = _build_layout(columns)

    def read_keyed_object(origin: str, value_by_id: dict[str, Any]) -> Iterable[Row]:
        if not value_by_id or not all(isinstance(value, dict) for value in value_by_id.values()):
            return [(origin, value_by_id)]
        return ((origin, build_keyed_row(*item, layout)) for item in value_by_id.items())

    return read_text_rows(text, layout, read_keyed_object), columns


def _flatten_document(row: Row) -> Row:
    """Convert a `Document` back to a row, so that `read_documents` accepts its own output."""
    fields = row[1]
    if tuple(fields) == Document._fields and isinstance(fields["source"], dict):
        return fields["origin"], {**fields["source"], "_id": fields["id"]}
    return row


class _RowConverter:
    """Converts rows that have the same keys to documents."""

    def __init__(self, keys: tuple[str, ...], columns: Columns, origin: str) -> None:
        self.keys = keys
        ids = _build_layout(columns).required["id"]
        if (id_key := find_column(keys, ids)) is None:
            raise build_missing_column_error(origin, "id", ids, keys)
        for equivalent_names in () if columns.id else (PARENT_ID, ITEM_ID):
            candidates = find_columns(keys, equivalent_names)
            if id_key in candidates and len(candidates) > 1:
                raise build_ambiguous_column_error(origin, "id", candidates)
        self.id = id_key
        self.text = find_column(keys, _get_text_names(columns))
        self.title = find_column(
            tuple(key for key in keys if key != self.text), _get_title_names(columns)
        )
        roles = {key: role for key, role in ((self.title, "title"), (self.text, "text")) if key}
        self.other_keys = [key for key in keys if key != self.id and key not in roles]
        for key in {"_id", "title", "text"}.intersection(self.other_keys):
            roles[key] = get_fallback_name(key, keys)
        self.renames = {key: role for key, role in roles.items() if key != role}
        self.id_is_content = self.id in roles

    def log_column_choices(self, columns: Columns, origin: str) -> None:
        """Log the id and text columns, if they were chosen among several."""
        if self.id != "_id" and not columns.id:
            log_column_choice(origin, "id", self.id, find_columns(self.keys, _ID_NAMES))
        if self.text not in (None, "text") and not columns.text:
            log_column_choice(origin, "text", self.text, find_columns(self.keys, TEXT))

    def convert(self, origin: str, row: dict[str, Any]) -> Document:
        """Return `row` as a document. This modifies `row`."""
        doc_id = row[self.id] if self.id_is_content else row.pop(self.id)
        if self.renames:
            row = type(row)((self.renames.get(key, key), value) for key, value in row.items())
        if row.get("title", "") is None:
            del row["title"]
        if type(row.get("text", "")) is not str:
            _coerce_text(row, origin)
        return Document(parse_id(doc_id, origin), row, origin)


def _coerce_text(source: dict[str, Any], origin: str) -> None:
    value = source["text"]
    parts = [part for part in (value if isinstance(value, list) else [value]) if part is not None]
    if not all(type(part) in (str, int, float) for part in parts):
        raise InputError(f"{origin}: the text must be a string or a list of strings")
    if value is None:
        del source["text"]
    else:
        source["text"] = list(map(str, parts)) if isinstance(value, list) else str(value)


def _validate_document(document: Document, may_nest: bool) -> int:
    """Check `document` against the limits, and return its size in bytes."""
    doc_id, source, origin = document
    try:
        encoded = msgspec.json.encode(source)
    except ValueError as error:  # an unpaired surrogate, or an integer with too many digits
        raise InputError(f"{origin}: cannot be stored as JSON: {error}") from None
    if len(doc_id.encode()) > MAX_ID_BYTES:
        raise InputError(f"{origin}: the id is longer than the limit of {MAX_ID_BYTES} bytes")
    if len(encoded) > MAX_DOCUMENT_BYTES:
        raise build_size_error(origin)
    if may_nest and encoded.count(b"{") + encoded.count(b"[") > MAX_NESTING:
        to_json_value(source, origin)  # raises if the nesting is too deep
    # msgspec encodes an infinity as null, which would silently drop the value.
    if b"null" in encoded and (keys := [key for key in source if _contains_infinity(source[key])]):
        raise InputError(
            f"{origin}: {keys[0]!r} contains an infinite number, which the engine cannot store; "
            "use a finite number or null"
        )
    return len(encoded)


def _contains_infinity(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_contains_infinity, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and math.isinf(value)


def _convert_batches(
    rows: Iterable[Row], columns: Columns, logged_keys: set[tuple[str, ...]]
) -> Iterator[list[Document]]:
    rows, is_first, first = iter(rows), True, None
    while True:
        converters: dict[tuple[str, ...], _RowConverter] = {}
        batch: list[Document] = []
        size = 0
        for origin, row in rows:
            keys = tuple(row)
            if (converter := converters.get(keys)) is None:
                converter = converters[keys] = _RowConverter(keys, columns, origin)
                first = first or converter
                # A row without an id must not take the id of a product that it refers to.
                if converter.id != first.id and find_column((converter.id,), ITEM_ID):
                    raise build_missing_column_error(origin, "id", [first.id], keys)
                if converter is first and keys not in logged_keys:
                    logged_keys.add(keys)
                    converter.log_column_choices(columns, origin)
            batch.append(converter.convert(origin, row))
            size += _validate_document(batch[-1], bool(converter.other_keys))
            if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
                break
        if not batch:
            return
        if is_first:
            _require_text(list(converters.values()), columns, batch[0].origin)
            is_first = False
        yield batch


def _require_text(converters: list[_RowConverter], columns: Columns, origin: str) -> None:
    """Raise `InputError` if no row of the first batch has a text, which implies a wrong column."""
    keys = dict.fromkeys(key for converter in converters for key in converter.keys)
    has_title = any(converter.title is not None for converter in converters)
    if columns.title and not has_title:
        raise build_missing_column_error(origin, "title", [columns.title], keys)
    only_titles = (
        has_title and not columns.text and not any(converter.other_keys for converter in converters)
    )
    if not only_titles and all(converter.text is None for converter in converters):
        raise build_missing_column_error(origin, "text", _get_text_names(columns), keys)

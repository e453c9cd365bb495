"""Read queries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._binary import is_binary_table, read_binary_rows
from lmir_es.formats._columns import (
    DEFAULT_COLUMNS,
    DOC_ID,
    GRADE,
    ID,
    ITEM_ID,
    JUDGED_QUERY,
    QUERY_ID,
    QUERY_TEXT,
    Columns,
    Row,
    build_empty_file_error,
    build_missing_column_error,
    find_column,
    find_columns,
    log_column_choice,
    parse_id,
)
from lmir_es.formats._exports import flatten_exports
from lmir_es.formats._rows import (
    Source,
    build_keyed_row,
    get_path,
    read_object_rows,
    read_text_rows,
    resolve_file,
)
from lmir_es.formats._tables import TableLayout
from lmir_es.formats._text import TextReader
from lmir_es.formats._topics import has_numbered_lines, read_numbered_lines, read_topics
from lmir_es.formats._trec import looks_like_sgml
from lmir_es.json_values import to_json_value

_TOPIC_FIELDS = ("title", "description", "narrative")


def read_queries(
    source: Source,
    *,
    encoding: str | None = None,
    columns: Columns = DEFAULT_COLUMNS,
    topic_field: str = "title",
) -> dict[str, str]:
    """Read queries.

    Args:
        source: A file, a BEIR directory, `-`, an `irds:` id, a mapping, rows or a data frame.
        encoding: The encoding of a text file. The default is UTF-8.
        columns: The names of the id and text columns.
        topic_field: The part of a TREC topic to use: `title`, `description` or `narrative`.

    Returns:
        The text of each query, by id.

    Raises:
        InputError: A row is invalid, an id is duplicated, or the file is empty.
    """
    if topic_field not in _TOPIC_FIELDS:
        raise InputError(f"the topic field must be one of {_TOPIC_FIELDS}, not {topic_field!r}")
    ids = (columns.id,) if columns.id else ("_id", *QUERY_ID, *ID, "num", "number", *JUDGED_QUERY)
    texts = ("text", *QUERY_TEXT, "title") if topic_field == "title" else (topic_field,)
    texts = (columns.text,) if columns.text else texts
    is_default = columns == DEFAULT_COLUMNS and topic_field == "title"
    headerless = {2: ("id", "text")} if is_default else {}
    layout = TableLayout({"id": ids, "text": texts}, headerless, has_id_column=True)
    judgement_ids = ids if columns.id else (*JUDGED_QUERY, *ID)
    judgement_layout = TableLayout({"id": judgement_ids, "text": texts}, {})

    queries: dict[str, str] = {}
    origins: dict[str, str] = {}
    for origin, row in flatten_exports(_read_rows(source, encoding, layout, columns, topic_field)):
        keys = tuple(row)
        # A file of judgements, such as Quepid's, repeats a query for each of its documents.
        has_document_id = find_column(keys, (*DOC_ID, *ITEM_ID))
        is_judgement = has_document_id and (find_column(keys, GRADE) or len(keys) == 2)
        row_layout = judgement_layout if is_judgement else layout
        id_key, text_key = row_layout.find_required_columns(keys, origin)
        if id_key == text_key and len(keys) > 1 and not (is_judgement or columns.id):
            # The text is used as the id only if there is no other candidate column.
            raise build_missing_column_error(origin, "id", ids, keys)
        if not queries:
            log_column_choice(origin, "text", text_key, find_columns(keys, texts))
            if not is_judgement and not columns.id:
                log_column_choice(origin, "id", id_key, find_columns(keys, (*QUERY_ID, *ID)))
        query_id, text = parse_id(row[id_key], origin), row[text_key]
        if not isinstance(text, str | int | float | None):
            raise InputError(f"{origin}: a query must be a string, not {type(text).__name__}")
        text = "" if text is None else str(text)
        if query_id in queries and not (is_judgement and queries[query_id] == text):
            raise InputError(f"duplicate query id {query_id!r} at {origins[query_id]} and {origin}")
        queries[query_id], origins[query_id] = text, origin
    if not queries and (path := get_path(source)):
        raise build_empty_file_error(path, "queries")
    return queries


def _read_rows(
    source: Source, encoding: str | None, layout: TableLayout, columns: Columns, topic_field: str
) -> Iterable[Row]:
    def read_keyed_object(origin: str, text_by_id: Mapping[Any, Any]) -> Iterator[Row]:
        return (
            (origin, to_json_value(build_keyed_row(*item, layout), origin))
            for item in text_by_id.items()
        )

    if isinstance(source, Mapping):
        return read_keyed_object("queries", source)
    if (path := get_path(source)) is None:
        return read_object_rows(source, layout, "queries")
    if (file := resolve_file(path, "queries.jsonl", "queries.tsv")) is None:
        raise InputError(f"{path} contains no queries.jsonl; specify the queries file")
    if is_binary_table(file):
        return read_binary_rows(file, layout)
    text = TextReader(file, encoding)
    if looks_like_sgml(text):
        return read_topics(text, columns.id, columns.text or topic_field)
    if has_numbered_lines(text):
        return read_numbered_lines(text)
    return read_text_rows(text, layout, read_keyed_object)

"""Read documents, queries, judgements and runs, and write runs. docs/files.md lists the formats."""

from lmir_es.formats._columns import Cells, Columns, SemicolonSeparatedCells
from lmir_es.formats._documents import Document, read_documents
from lmir_es.formats._json import read_json
from lmir_es.formats._markdown import strip_data_uris
from lmir_es.formats._output import atomic_write, write_run
from lmir_es.formats._passages import HEADINGS_FIELD, PASSAGE_NUMBER_FIELD, split_passages
from lmir_es.formats._queries import read_queries
from lmir_es.formats._rows import Source
from lmir_es.formats._scores import (
    Qrels,
    Run,
    align_query_ids,
    read_frame_hits,
    read_qrels,
    read_run,
)
from lmir_es.formats._text import TextReader
from lmir_es.source_fields import PARENT_FIELD

__all__ = [
    "HEADINGS_FIELD",
    "PARENT_FIELD",
    "PASSAGE_NUMBER_FIELD",
    "Cells",
    "Columns",
    "Document",
    "Qrels",
    "Run",
    "SemicolonSeparatedCells",
    "Source",
    "TextReader",
    "align_query_ids",
    "atomic_write",
    "read_documents",
    "read_frame_hits",
    "read_json",
    "read_qrels",
    "read_queries",
    "read_run",
    "split_passages",
    "strip_data_uris",
    "write_run",
]

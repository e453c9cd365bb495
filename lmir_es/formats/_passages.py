"""Split text and Markdown into passages that record their headings and their parent."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._columns import rename_reserved_keys
from lmir_es.formats._documents import Document
from lmir_es.formats._extras import import_extra
from lmir_es.formats._markdown import FRONT_MATTER, find_tables, split_lines, strip_data_uris
from lmir_es.limits import MAX_DOCUMENT_BYTES, MAX_ID_BYTES
from lmir_es.source_fields import PARENT_FIELD

PASSAGE_NUMBER_FIELD = "passage_number"
HEADINGS_FIELD = "headings"

_MIN_PASSAGE_CHARS = 10
_PASSAGES_PER_WINDOW = 32
_MAX_HEADING_CHARS = 200  # each passage repeats them, and `---` makes a paragraph a heading
_MAY_HAVE_HEADING = re.compile(r"^ {0,3}(#|=+ *$|-+ *$)", re.MULTILINE)


def split_passages(
    documents: Iterable[Document], size: int, overlap: int = 0
) -> Iterator[Document]:
    """Split `documents` into passages of at most `size` characters, with ids such as `id#1`.

    Each document has at least one. No passage spans two Markdown sections. Within a section,
    adjacent passages share up to `overlap` characters. Raises `InputError` if `size` or `overlap`
    is out of range.
    """
    if type(size) is not int or not _MIN_PASSAGE_CHARS <= size <= MAX_DOCUMENT_BYTES:
        raise InputError(
            f"a passage's size must be from {_MIN_PASSAGE_CHARS} to {MAX_DOCUMENT_BYTES:,} "
            f"characters, not {size!r}"
        )
    if type(overlap) is not int or not 0 <= overlap <= size // 2:
        raise InputError(f"the overlap must be from 0 to {size // 2} characters, not {overlap!r}")
    library = import_extra("semantic_text_splitter", "passages", "splitting into passages")

    def split_section(heading: str, body: str) -> list[str]:
        # The splitter would emit a heading before a long paragraph as a separate passage.
        if len(heading) > size // 2:
            heading, body = "", heading + body
        capacity = size - len(heading)
        texts: list[str] = []
        for header, block in _partition_tables(body, capacity):
            limit = capacity - len(header)
            # Table rows are cut at line breaks, and repeat the header instead of an overlap.
            splitter = (
                library.TextSplitter(limit)
                if header
                else library.MarkdownSplitter(limit, min(overlap, limit - 1))
            )
            parts = [
                header + p for p in _split_in_windows(splitter, block, _PASSAGES_PER_WINDOW * size)
            ]
            if texts and parts and len(texts[-1]) + len(parts[0]) + 2 <= capacity:
                parts[0] = f"{texts.pop()}\n\n{parts[0]}"
            texts += parts
        texts = texts or [""]
        texts[0] = (heading + texts[0]).strip()
        return list(filter(None, texts))

    return (
        passage for document in documents for passage in _split_document(document, split_section)
    )


def _partition_tables(text: str, capacity: int) -> Iterator[tuple[str, str]]:
    """Yield each table's header and rows, and the text between tables with an empty header."""
    lines, position = split_lines(text), 0
    for start, end in find_tables(text) if len(text) > capacity else ():
        header = "".join(lines[start : start + 2])
        if len(header) > capacity // 2:  # alignment padding would take the space of rows
            header = re.sub(r" +", " ", lines[start]) + re.sub(r"-+", "-", lines[start + 1])
        if end > start + 2 and len(header) <= capacity - _MIN_PASSAGE_CHARS:
            yield "", "".join(lines[position:start])
            yield header, "".join(lines[start + 2 : end])
            position = end
    yield "", "".join(lines[position:])


def _split_in_windows(splitter: Any, text: str, window: int) -> Iterator[str]:
    """Split `text` in windows, because the splitter's time is quadratic in paragraph length."""
    start = 0
    while start + window < len(text):
        chunks = splitter.chunk_indices(text[start : start + window])
        # The last chunk may be truncated, so the next window starts with it.
        start += chunks.pop()[0] if chunks and chunks[-1][0] > window // 2 else window
        yield from (chunk for _, chunk in chunks)
    yield from splitter.chunks(text[start:])


def _split_document(
    document: Document, split_section: Callable[[str, str], list[str]]
) -> Iterator[Document]:
    if PARENT_FIELD in document.source:
        raise InputError(f"{document.origin}: the key {PARENT_FIELD!r} is reserved; rename it")
    source = rename_reserved_keys(document.source, PASSAGE_NUMBER_FIELD, HEADINGS_FIELD)
    text, title = source.get("text", ""), source.get("title", "")
    parts = title if isinstance(title, list) else [title]
    if not all(isinstance(part, str | int | float) for part in parts):
        source, parts = rename_reserved_keys(source, "title"), []
    title = " ".join(map(str, parts))
    text = strip_data_uris("\n\n".join(text) if isinstance(text, list) else text)
    sections = _split_sections(text)
    chunks = [
        (path, chunk) for path, heading, body in sections for chunk in split_section(heading, body)
    ]
    for passage_number, (path, chunk) in enumerate(chunks or [([], "")], 1):
        passage_id = f"{document.id}#{passage_number}"
        if len(passage_id.encode()) > MAX_ID_BYTES:
            raise InputError(
                f"{document.origin}: with a passage's number, the id is longer than the limit of "
                f"{MAX_ID_BYTES} bytes"
            )
        fields = {
            "text": chunk,
            PARENT_FIELD: document.id,
            PASSAGE_NUMBER_FIELD: passage_number,
            HEADINGS_FIELD: path,
        }
        # Headings describe the topic of a passage, so they are indexed as its title.
        if names := dict.fromkeys(filter(None, [title, *path])):
            fields["title"] = " > ".join(names)
        yield Document(passage_id, type(document.source)(source | fields), document.origin)


def _split_sections(text: str) -> Iterator[tuple[list[str], str, str]]:
    """Yield each section's heading path, heading and body. An empty one joins its subsection."""
    lines = split_lines(text)
    boundaries = [(0, 0, 0, ""), *_find_headings(text), (len(lines), len(lines), 0, "")]
    path: dict[int, str] = {}
    start = 0
    for (_, body, level, name), (end, _, next_level, _) in pairwise(boundaries):
        path = {outer: path[outer] for outer in path if outer < level} | {level: name}
        while body < end and not lines[body].strip():
            body += 1
        if next_level <= level or body < end:
            names = list(filter(None, path.values()))
            yield names, "".join(lines[start:body]).lstrip(), "".join(lines[body:end])
            start = end


def _find_headings(text: str) -> Iterator[tuple[int, int, int, str]]:
    """Yield each heading's start line, exclusive end line, level and text."""
    text = re.sub(r"\r\n?", "\n", text)
    if not _MAY_HAVE_HEADING.search(text):
        return
    from markdown_it import MarkdownIt

    if front_matter := FRONT_MATTER.match(text):  # its closing `---` would parse as a heading
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    for token, content in pairwise(MarkdownIt().disable("inline").parse(text)):
        if token.type == "heading_open" and token.level == 0 and token.map:
            name = " ".join(content.content.split())[:_MAX_HEADING_CHARS]
            yield token.map[0], token.map[1], int(token.tag[1]), name

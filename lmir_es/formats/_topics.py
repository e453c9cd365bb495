"""Read the topic files of TREC, NTCIR and CLEF: XML, SGML, and lines such as `1:some words`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._columns import Row
from lmir_es.formats._tables import HEADER_SEARCH_LINES, TableLayout
from lmir_es.formats._text import TextReader
from lmir_es.formats._trec import normalize_text, read_sgml_fields

_Fields = list[tuple[str, str]]

_TOPIC_TAGS = ("top", "topic", "query", "doc", "inex_topic")
# The candidate tags for each role, in order of preference. "" is the topic's direct text.
_ROLES = {
    "id": ("num", "number", "qid", "docno", "identifier", "topic_id", "id"),
    "title": ("title", "query", "content", "text", "question", ""),
    "description": ("description", "desc", "question"),
    "narrative": ("narrative", "narr"),
}
# A label is stripped only from its own field, so the title "number: a history" is kept.
_LABEL = re.compile(
    r"(?i:(?:num|number) number|title topic|desc\w* description|narr\w* narrative) ?: ?"
    r"|(?:desc Description|narr Narrative) (?=[A-Z])"
)
_LANGUAGE = re.compile(r"^[a-z]{1,2}-")  # CLEF's <EN-title>
_FIRST_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<([A-Za-z][\w.:-]*+)", re.DOTALL)
# Matches each & and < outside CDATA that is not XML syntax. Escaping them disables all entities.
_UNESCAPED_MARKUP = re.compile(
    r"<!\[CDATA\[.*?(?:]]>|\Z)|(&(?!(?:amp|lt|gt|quot|apos|#\d++|#x[\da-fA-F]++);)|<(?![^\W\d]|[/!?]))",
    re.DOTALL,
)
_NUMBERED = re.compile(r"([\w.-]{0,64}\d):(.*)")


def read_topics(text: TextReader, id_tag: str | None, text_tag: str) -> Iterator[Row]:
    """Yield a row per topic. `text_tag` is title, description, narrative or any tag in the file."""
    first_tag = next((match[1].lower() for match in _FIRST_TAG.finditer(text.head) if match[1]), "")
    has_doctype = "<!DOCTYPE" in text.head
    if not has_doctype and first_tag in _TOPIC_TAGS:  # no root element, so SGML
        topics = read_sgml_fields(text, first_tag)
    elif not has_doctype and re.search(r"<top>", text.head, re.IGNORECASE):
        topics = read_sgml_fields(text, "top")
    else:
        topics = _read_xml_fields(text)
    for origin, fields in topics:
        row = _build_row(fields)
        if text_tag in _ROLES and text_tag not in row and "description" in row:
            raise InputError(
                f"{origin}: the topic has no {text_tag}; try --topic-field description"
            )
        layout = TableLayout({"id": (id_tag or "id",), "text": (text_tag,)}, {})
        id_key, text_key = layout.find_required_columns(tuple(row), origin)
        yield origin, {id_tag or "id": row[id_key], text_tag: row[text_key]}


def _build_row(fields: _Fields) -> dict[str, str]:
    row: dict[str, str] = {}
    for tag, content in fields:
        name = _LANGUAGE.sub("", tag)
        if label := _LABEL.match(f"{name} {content}"):
            content = label.string[label.end() :]
        if name in row and name in _ROLES["id"]:
            row[name] = content or row[name]
        else:  # NTCIR repeats a question in each language
            row[name] = f"{row.get(name, '')} {content}".strip()
    roles = {}
    for role, tags in _ROLES.items():
        if candidates := [row[tag] for tag in tags if tag in row and (tag or row[tag])]:
            roles[role] = next(filter(None, candidates), "")
    return {name: content for name, content in row.items() if name} | roles


def _read_xml_fields(text: TextReader) -> Iterator[tuple[str, _Fields]]:
    from lxml import etree

    escapes = {"&": "&amp;", "<": "&lt;"}
    content = _UNESCAPED_MARKUP.sub(lambda match: escapes.get(match[1], match[0]), text.read_all())
    markup = content.lstrip()
    line_offset = content.count("\n", 0, len(content) - len(markup))
    parser = etree.XMLParser(
        encoding="utf-8", resolve_entities=False, load_dtd=False, no_network=True
    )
    try:
        root: Any = etree.fromstring(markup.encode(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(
            f"{text.name}:{line_offset + (error.lineno or 1)}: bad XML: {error.msg}"
        ) from None
    etree.strip_tags(root, etree.Comment, etree.ProcessingInstruction)
    for topic in _find_topic_elements([root]):
        fields = [(name.lower(), value.strip()) for name, value in topic.items()]
        fields += [
            (_get_tag_name(child), normalize_text(list(child.itertext()))) for child in topic
        ]
        direct_text = [topic.text, *(child.tail for child in topic)]
        fields.append(("", normalize_text(list(filter(None, direct_text)))))
        yield f"{text.name}:{line_offset + topic.sourceline}", fields


def _find_topic_elements(elements: Iterable[Any]) -> Iterator[Any]:
    for element in elements:
        if _get_tag_name(element) in _TOPIC_TAGS:
            yield element
        else:
            yield from _find_topic_elements(element)


def _get_tag_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def has_numbered_lines(text: TextReader) -> bool:
    """Return whether the first lines of `text` have the form `1:some words`."""
    lines = text.head.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    matches = [_NUMBERED.match(line) for line in map(str.strip, lines) if line]
    texts = [match[2] for match in matches if match]
    # The ids in a table may also contain a colon.
    is_table = all(re.match(r"[^\s,;]*+[\t,;]", rest) for rest in texts)
    return len(texts) == len(matches) and not is_table


def read_numbered_lines(text: TextReader) -> Iterator[Row]:
    """Return a row for each `1:some words` line; raise `InputError` for any other line."""
    lines = []
    for number, line in text.read_lines():
        if match := _NUMBERED.match(line.strip()):
            lines.append((f"{text.name}:{number}", match[1], match[2]))
        elif line.strip():
            raise InputError(f"{text.name}:{number}: expected a line such as 1:some words")
    # The Million Query track has a priority from 1 to 4 between the id and the text.
    start = 2 * all(re.match(r"[1-4]:(?!\d\d\b)", rest) for _, _, rest in lines)
    return ((origin, {"id": id_, "text": rest[start:].strip()}) for origin, id_, rest in lines)

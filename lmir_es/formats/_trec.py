"""Read TREC's SGML, and escape ids for TREC lines.

No library parses this SGML correctly. Fields are left unclosed and "a <b and c> d" is text, which
XML parsers reject and HTML parsers drop. HTML parsers also drop CDATA, and treat everything after
an unclosed <title> as its text.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote, unquote

from lmir_es.errors import InputError
from lmir_es.formats._columns import Row
from lmir_es.formats._text import TextReader, build_size_error
from lmir_es.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_LINES

# Possessive quantifiers keep matching linear on any input.
_MARKUP = r"""<(?:(/?[A-Za-z][\w.:-]*+)(?:\s%s(?:="[^"<]*+"|[^<>])*+)?\s*+/?|[!?][^<>]*+)>"""
# An attribute needs a value, so "a <b and c> d" is text. On a web page, <td nowrap> is a tag.
_TAG = re.compile(_MARKUP % r"(?=\s*+[\w.:-]++\s*+=)")
_WEB_TAG = re.compile(_MARKUP % "")
_WEB_PAGE = re.compile(r"<(?:html|td|font|img|a href)\b", re.IGNORECASE)
# Old web pages wrap scripts in comments that may be unclosed.
_COMMENT = re.compile(r"<!--.*?(?:(-->)|(?=</script)|\Z)", re.DOTALL | re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,10};")
_TREC_ENTITIES = {"&hyph;": "-", "&blank;": " "}  # of the Federal Register
_CDATA_MARK = re.compile(r"(<!\[CDATA\[|]]>)")
_NUMBER = re.compile(r"""\s(?:number|num|id|qid|q)=["']?([^\s"'>]+)""", re.IGNORECASE)
_DOCUMENT_FIELDS = {
    "docno": "id",
    **dict.fromkeys(("title", "headline", "hl", "ti"), "title"),
    **dict.fromkeys(("docid", "docoldno", "dochdr", "script", "style"), "unused"),
}

# Only ids with this prefix are unescaped, so percent signs in other ids are preserved.
_ESCAPE_PREFIX = "%escaped:"
UNSAFE_ID = re.compile(rf"[\s\x00-\x1f\x7f-\x9f\ufeff]|{_ESCAPE_PREFIX}")


def escape_id(name: str) -> str:
    """Return the id `name` escaped so that it is a single field of a TREC line."""
    return _ESCAPE_PREFIX + quote(name, safe="") if UNSAFE_ID.search(name) else name


def escape_query_id(name: str) -> str:
    """Like `escape_id`, but also escape a leading #, which would start a comment."""
    return _ESCAPE_PREFIX + quote(name, safe="") if name.startswith("#") else escape_id(name)


def unescape_id(field: str) -> str:
    """Return the id that `escape_id` wrote as `field`."""
    return unquote(field[len(_ESCAPE_PREFIX) :]) if field.startswith(_ESCAPE_PREFIX) else field


def looks_like_sgml(text: TextReader) -> bool:
    """Return whether `text` starts with SGML or XML markup."""
    start = text.head.lstrip()
    if start[:9].upper().startswith(("<!DOCTYPE", "<!--")):
        return True
    tag = _TAG.match(start)
    # A table may start with an id such as <dbpedia:Tea>.
    return tag is not None and not re.match(r"[\t,;] *+[^\s<]", start[tag.end() :])


def read_trec_documents(text: TextReader) -> Iterator[Row]:
    """Yield a row for each <DOC> in `text`; raise `InputError` if one is malformed."""
    for origin, number, body in _read_elements(text, "DOC"):
        parts: dict[str, list[str]] = {"id": [], "title": [], "text": [], "unused": []}
        open_tag, start = "", 0
        for tag, content in _split_tags(body):
            if not open_tag and tag in _DOCUMENT_FIELDS:
                open_tag = tag
                start = len(parts[_DOCUMENT_FIELDS[tag]])
            elif tag == f"/{open_tag}":
                open_tag = ""
            parts[_DOCUMENT_FIELDS.get(open_tag, "text")].append(content)
        doc_id = "".join(parts["id"]).strip() or number
        if not doc_id or open_tag == "docno" or len(re.findall("<docno>", body, re.IGNORECASE)) > 1:
            raise InputError(f"{origin}: a <DOC> needs one <DOCNO>...</DOCNO>")
        if open_tag:  # unclosed, as on many web pages, so its content is text
            parts["text"] += parts[_DOCUMENT_FIELDS[open_tag]][start:]
            del parts[_DOCUMENT_FIELDS[open_tag]][start:]
        row = {"id": doc_id, "text": normalize_text(parts["text"])}
        if title := normalize_text(parts["title"]):
            row["title"] = title
        yield origin, row


def read_sgml_fields(text: TextReader, tag: str) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield the origin and the fields of each `tag` element. Its direct text is the field ""."""
    for origin, number, body in _read_elements(text, tag):
        pieces = list(_split_tags(body))
        remaining_tags = Counter(name for name, _ in pieces)
        fields: list[tuple[str, list[str]]] = [("id", [number])]
        direct_text, open_tag = [], ""
        # A field runs to its closing tag or, if it has none, to the next tag.
        for name, content in pieces:
            remaining_tags[name] -= 1
            if open_tag and name != f"/{open_tag}":
                fields[-1][1].append(content)
            elif not name or name.startswith("/"):
                direct_text.append(content)
                open_tag = ""
            else:
                fields.append((name, [content]))
                open_tag = name if remaining_tags[f"/{name}"] else ""
        fields.append(("", direct_text))
        yield origin, [(name, normalize_text(parts)) for name, parts in fields]


def _split_tags(body: str) -> Iterator[tuple[str, str]]:
    """Return each tag, in lower case, with the text that follows it."""
    body = _COMMENT.sub(lambda match: " " if match[1] else match[0], body)
    pieces = ["", *(_WEB_TAG if _WEB_PAGE.search(body) else _TAG).split(body)]
    return zip(((tag or "").lower() for tag in pieces[::2]), pieces[1::2], strict=True)


def normalize_text(parts: list[str]) -> str:
    """Join `parts`, decode entities and collapse whitespace."""

    def decode_entity(entity: re.Match[str]) -> str:
        return _TREC_ENTITIES.get(entity[0]) or html.unescape(entity[0])

    return " ".join(_ENTITY.sub(decode_entity, " ".join(parts)).split())


def _escape_cdata(text: TextReader, closing: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines, with each CDATA section replaced by its escaped content."""
    in_cdata = False
    for number, rest in text.read_lines():
        # A crawled page may be truncated inside CDATA, which must not extend into the next page.
        in_cdata = in_cdata and rest.strip().upper() != closing.upper()
        if not in_cdata and "<![CDATA[" not in rest:
            yield number, rest
            continue
        parts = []
        for piece in _CDATA_MARK.split(rest):
            if piece == ("]]>" if in_cdata else "<![CDATA["):
                in_cdata = not in_cdata
            else:
                parts.append(html.escape(piece, quote=False) if in_cdata else piece)
        yield number, "".join(parts)


def _read_elements(text: TextReader, tag: str) -> Iterator[tuple[str, str, str]]:
    """Yield the origin, the id attribute and the body of each outermost `tag` element."""
    boundary = re.compile(rf"(</?{tag}(?:\s[^<>]*+)?>)", re.IGNORECASE)
    origin = number = comment_origin = ""  # `comment_origin` is set inside an open comment
    body: list[str] = []
    size = 0
    for line_number, line in _escape_cdata(text, f"</{tag}>"):
        for index, piece in enumerate(boundary.split(line + "\n")):
            if index % 2 == 0 and origin:
                body.append(piece)
                size += len(piece)
                if size > MAX_DOCUMENT_BYTES or len(body) > MAX_DOCUMENT_LINES:
                    raise build_size_error(origin)
            elif index % 2 == 0 or comment_origin:
                outside = "<!--" * bool(comment_origin) + piece
                is_open = not all(_COMMENT.findall(outside))
                comment_origin = comment_origin or f"{text.name}:{line_number}" if is_open else ""
                if _TAG.sub("", _COMMENT.sub("", outside)).strip():
                    raise InputError(f"{text.name}:{line_number}: text outside any <{tag}>")
            elif piece.startswith("</") != bool(origin):
                error_origin = origin or f"{text.name}:{line_number}"
                raise InputError(f"{error_origin}: <{tag}> and </{tag}> are unbalanced")
            elif origin:
                yield origin, number, "".join(body)
                origin, body, size = "", [], 0
            else:
                origin = f"{text.name}:{line_number}"
                number = match[1] if (match := _NUMBER.search(piece)) else ""
    if origin:
        raise InputError(f"{origin}: the file ends before </{tag}>")
    if comment_origin:
        raise InputError(f"{comment_origin}: the file ends before -->")

"""Stream the objects of a JSONL file, a JSON array, or concatenated JSON objects.

The standard library decodes each object. Unlike the streaming parsers, it keeps integers over 64
bits and accepts the NaN and Infinity that Python writes.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from lmir_es.errors import InputError
from lmir_es.formats._columns import Row
from lmir_es.formats._text import TextReader, build_size_error
from lmir_es.json_values import create_nesting_error
from lmir_es.limits import MAX_DIGITS, MAX_DOCUMENT_BYTES, MAX_NESTING

_JSON_START = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[]{["])')
_JSONL_START = re.compile(r"\s*+\{.*\}[ \t]*+\n\s*+\{")
_TOKEN_START = re.compile(r"\S")
_MAX_DEPTH = MAX_NESTING + 3  # a document may be in an array, in a wrapper object
_MAX_TOKEN_CHARS = len(r"\ud83d\ude00")
_CONSTANTS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}


class _InvalidValueError(Exception):
    """Raised by the decoder's hooks, which do not know the line number."""


def _parse_integer(digits: str) -> int:
    if len(digits.lstrip("-")) > MAX_DIGITS:
        raise _InvalidValueError(f"a number exceeds the limit of {MAX_DIGITS:,} digits")
    return int(digits)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise _InvalidValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_int=_parse_integer, parse_constant=_CONSTANTS.get
)
_LINE_DECODER = msgspec.json.Decoder(dict, float_hook=float)  # the hook accepts 1e999


def looks_like_json(text: TextReader) -> bool:
    """Return whether `text` starts with a JSON object or array."""
    return bool(_JSON_START.match(text.head))


def read_json_rows(text: TextReader) -> Iterator[Row]:
    """Yield each object in `text`; raise `InputError` with the line number for invalid JSON."""
    if _JSONL_START.match(text.head):
        return _read_lines(text)
    return _JsonStream(text.name, text.chunks).read_objects()


def read_json(path: str) -> dict[str, Any]:
    """Return the single object in the file `path`; raise `InputError` unless it is strict JSON."""
    text = TextReader(path, None)
    content = text.read_all()
    rows = list(islice(_JsonStream(text.name, [content]).read_objects(), 2))
    if len(rows) != 1:
        raise InputError(f"{path}: expected one JSON object")
    try:
        msgspec.json.decode(content)  # NaN or Infinity would be sent as null, an open range bound
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: bad JSON: numbers must be finite: {error}") from None
    return rows[0][1]


def _read_lines(text: TextReader) -> Iterator[Row]:
    for line_number, line in text.read_lines():
        if not line or line.isspace():
            continue
        try:
            rows: Iterable[Row] = [(f"{text.name}:{line_number}", _LINE_DECODER.decode(line))]
        except (msgspec.DecodeError, RecursionError):
            # msgspec is several times faster, but rejects NaN.
            rows = _JsonStream(text.name, [line], line_number).read_objects()
        yield from rows


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(item, max_depth - 1) for item in items)


class _JsonStream:
    """A cursor over chunks of JSON that buffers only as much as one object needs."""

    def __init__(self, name: str, chunks: Iterable[str], line_number: int = 1) -> None:
        self._name = name
        self._chunks = filter(None, chunks)
        self._line_number = line_number
        self._buffer = ""
        self._position = 0

    def read_objects(self) -> Iterator[Row]:
        """Yield each top-level object, and each item of a top-level array."""
        while self._skip_whitespace():
            if not self._accept("["):
                yield self._read_object()
            elif not self._accept("]"):
                yield self._read_object()
                while self._accept(","):
                    yield self._read_object()
                if not self._accept("]"):
                    raise InputError(f"{self._name}:{self._line_number}: bad JSON: expected , or ]")

    def _advance(self, position: int) -> None:
        self._line_number += self._buffer.count("\n", self._position, position)
        self._position = position

    def _fill_buffer(self) -> bool:
        """Double the unread text, so that retries take linear time. Return False at the end."""
        parts = [self._buffer[self._position :]]
        size = len(parts[0])
        target_size = min(2 * size, MAX_DOCUMENT_BYTES)
        while size <= target_size and (chunk := next(self._chunks, "")):
            parts.append(chunk)
            size += len(chunk)
        self._buffer, self._position = "".join(parts), 0
        return len(parts) > 1

    def _skip_whitespace(self) -> bool:
        """Advance to the next token, and return whether there is one."""
        while not (token := _TOKEN_START.search(self._buffer, self._position)):
            self._advance(len(self._buffer))
            if not self._fill_buffer():
                return False
        self._advance(token.start())
        return True

    def _accept(self, character: str) -> bool:
        is_next = self._skip_whitespace() and self._buffer[self._position] == character
        self._position += is_next
        return is_next

    def _decode_value(self) -> tuple[Any, int]:
        """Return the next value and its end position, reading on while it may be incomplete."""
        while True:
            try:
                return _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                line_offset = self._buffer.count("\n", self._position, error.pos)
                origin = f"{self._name}:{self._line_number + line_offset}"
                is_at_end = len(self._buffer) - error.pos <= _MAX_TOKEN_CHARS
                is_truncated = is_at_end or error.msg.startswith("Unterminated string")
                if is_truncated and len(self._buffer) - self._position > MAX_DOCUMENT_BYTES:
                    raise build_size_error(origin) from None
                if not (is_truncated and self._fill_buffer()):
                    reason = error.msg.removesuffix(" at")
                    excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
                    location = repr(excerpt) if excerpt else "the end of the line"
                    raise InputError(f"{origin}: bad JSON: {reason} at {location}") from None

    def _read_object(self) -> Row:
        self._skip_whitespace()
        origin = f"{self._name}:{self._line_number}"
        try:
            value, end = self._decode_value()
            size = len(msgspec.json.encode(value))
        except RecursionError:
            raise create_nesting_error(origin) from None
        except UnicodeEncodeError as error:  # an unpaired surrogate
            surrogate = error.object[error.start]
            raise InputError(f"{origin}: bad JSON: {surrogate!a} is not valid Unicode") from None
        except _InvalidValueError as error:
            raise InputError(f"{origin}: bad JSON: {error}") from None
        if type(value) is not dict:
            raise InputError(f'{origin}: expected a JSON object such as {{"id": ...}}')
        if size > MAX_DOCUMENT_BYTES:
            raise build_size_error(origin)
        if _exceeds_depth(value, _MAX_DEPTH):
            raise create_nesting_error(origin)
        self._advance(end)
        return origin, value

"""Read a file or standard input, optionally gzipped, as chunks of text."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import webencodings

from lmir_es.errors import InputError
from lmir_es.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_LINES

_CHUNK_BYTES = 1 << 18
_OFFICE_SUFFIXES = {".xls", ".ods", ".pdf", ".docx"}
_ARCHIVE_SUFFIXES = {".parquet", ".xlsx", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".z"}


class TextReader:
    """A single-pass reader of a text file. `head` is its first chunk, for format detection."""

    def __init__(self, path: str, encoding: str | None) -> None:
        # A file name may be invalid Unicode, but error messages must be encodable.
        self.name = "<stdin>" if path == "-" else os.fsencode(path).decode(errors="replace")
        if get_suffix(path) in _OFFICE_SUFFIXES | _ARCHIVE_SUFFIXES:
            raise InputError(f"{path} is not text: unpack it, or save it as CSV or JSONL")
        chunks = _decode_chunks(path, self.name, encoding or "utf-8")
        self.head = next(chunks, "")
        self.chunks = chain([self.head], chunks)

    def read_all(self) -> str:
        """Return the whole text; raise `InputError` if it exceeds `MAX_DOCUMENT_BYTES`."""
        content = ""
        for chunk in self.chunks:
            content += chunk
            if len(content) > MAX_DOCUMENT_BYTES:
                raise build_size_error(self.name)
        return content

    def read_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and text, without its ending."""
        number, size = 1, 0
        partial_line: list[str] = []
        for chunk in self.chunks:
            lines = chunk.split("\n")
            size += len(lines[0].encode())
            if size > MAX_DOCUMENT_BYTES:
                raise build_size_error(f"{self.name}:{number}")
            partial_line.append(lines[0])
            if len(lines) > 1:
                lines[0] = "".join(partial_line)
                partial_line = [lines.pop()]
                size = len(partial_line[0].encode())
                yield from enumerate(lines, number)
                number += len(lines)
        yield number, "".join(partial_line)


def get_suffix(path: str | Path) -> str:
    """Return the suffix that identifies the format of `path`: `.tsv` for `A.TSV.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def build_size_error(origin: str) -> InputError:
    """Return the error for a record at `origin` that exceeds the size limits."""
    limit = f"{MAX_DOCUMENT_BYTES >> 20} MB or {MAX_DOCUMENT_LINES:,} lines"
    return InputError(f"{origin}: larger than the limit for one record, {limit}")


def build_read_error(path: str | Path, error: Exception) -> InputError:
    """Return the error for a `path` that could not be read because of `error`."""
    return InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}")


def read_byte_chunks(path: str) -> Iterator[bytes]:
    """Yield the decompressed bytes of `path`, followed by one empty chunk."""
    try:
        with ExitStack() as stack:
            stream: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
            if hasattr(stream, "peek") and stream.peek(2).startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(stream))
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise build_read_error(path, error) from error
    yield b""


def _decode_chunks(path: str, name: str, encoding: str) -> Iterator[str]:
    try:
        "a".encode(encoding)  # unlike lookup(), this rejects codecs such as "hex"
    except (LookupError, ValueError):
        raise InputError(f"--encoding: {encoding!r} is not a known text encoding") from None
    default_encoding = webencodings.Encoding(encoding, codecs.lookup(encoding))
    decoder = webencodings.IncrementalDecoder(default_encoding, errors="strict")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    hint = "specify the encoding with --encoding, such as gb18030, cp1252 or utf-16-le"
    line = 1
    for chunk in read_byte_chunks(path):
        try:
            text = newlines.decode(decoder.decode(chunk, final=not chunk), final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            encoding_name = (decoder.encoding or default_encoding).name
            raise InputError(f"{name}:{line}: not {encoding_name} text; {hint}") from None
        if "\0" in text:  # UTF-16 without a byte-order mark often decodes as UTF-8, with NULs
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{name}:{line}: contains a NUL character; if it is text, {hint}")
        line += text.count("\n")
        yield text

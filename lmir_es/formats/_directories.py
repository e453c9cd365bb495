"""Find the document files in a directory."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from lmir_es.errors import InputError
from lmir_es.formats._rows import JSON_SUFFIXES
from lmir_es.formats._text import build_read_error, get_suffix, read_byte_chunks

TEXT_SUFFIXES = {".txt", ".text", ".md", ".markdown", ".rst"}
_COLLECTION_SUFFIXES = {*JSON_SUFFIXES, ".csv", ".tsv", ".parquet"}
_TREC = re.compile(rb"\W*<DOC[\s>]", re.IGNORECASE)

logger = logging.getLogger(__name__)


def list_document_files(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each file to read, and whether it is a single document rather than a collection."""
    skipped: list[str] = []
    file_count = 0
    for path in _walk_directory(directory):
        file_count += 1
        if path.is_file() and _is_collection(path):
            yield path, False
        elif path.is_file() and get_suffix(path) in TEXT_SUFFIXES and not _is_dataset_readme(path):
            yield path, True
        else:
            skipped.append(str(path.relative_to(directory)))
    if len(skipped) == file_count:
        raise InputError(
            f"{directory} contains no JSON, CSV, TSV, Parquet, TREC, text or Markdown files"
        )
    if skipped:
        examples = ", ".join(skipped[:5])
        logger.warning("%s: skipped %d other files: %s", directory, len(skipped), examples)


def _is_collection(path: Path) -> bool:
    # TREC's files have any suffix, or none.
    if get_suffix(path) in _COLLECTION_SUFFIXES:
        return True
    return bool(_TREC.match(next(read_byte_chunks(str(path)))))


def _is_dataset_readme(path: Path) -> bool:
    return path.stem.lower() == "readme" and any(
        other.is_file() and _is_collection(other) for other in path.parent.iterdir()
    )


def _walk_directory(directory: Path) -> Iterator[Path]:
    """Yield the non-hidden files in sorted order. Directory symlinks are yielded, not followed."""

    def raise_read_error(error: OSError) -> NoReturn:
        raise build_read_error(error.filename, error)

    for parent, subdirectories, files in os.walk(directory, onerror=raise_read_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        links = [name for name in subdirectories if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(files + links) if name[0] != ".")

"""Write files atomically, and write TREC runs."""

import gzip
import math
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import msgspec

from lmir_es.errors import InputError
from lmir_es.formats._trec import UNSAFE_ID, escape_id, escape_query_id

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Open a UTF-8 file that replaces `path` only if the block succeeds.

    A `.gz` name is compressed. Devices, pipes and `-` are written directly.
    """
    name = os.fspath(path)
    if name == "-":
        yield sys.stdout
        return
    try:
        target = Path(name)
        is_direct = _DESCRIPTOR.fullmatch(name) or (target.exists() and not target.is_file())
        if not is_direct:
            target = target.resolve()  # replace the target of a symlink, not the link
        temporary_path = target if is_direct else target.with_name(f".{secrets.token_hex(8)}.part")
        stream: TextIO
        if name.lower().endswith(".gz"):
            stream = gzip.open(temporary_path, "at", 6, encoding="utf-8", newline="\n")  # noqa: SIM115
        else:
            stream = temporary_path.open("a", encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from error
    try:
        with stream:
            yield stream
        if not is_direct:
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    finally:
        if not is_direct:
            temporary_path.unlink(missing_ok=True)


def write_run(
    destination: str | os.PathLike[str] | TextIO,
    rankings: Iterable[tuple[str, Sequence[str], Sequence[float]]],
    tag: str,
) -> int:
    """Write a TREC run.

    Args:
        destination: A path, which is written atomically, or a text stream.
        rankings: The query id, document ids and scores of each query, best hit first.
        tag: The name of the run.

    Returns:
        The number of lines written.

    Raises:
        InputError: An id is empty, a score is missing or NaN, or the file cannot be opened.
    """
    if isinstance(destination, str | os.PathLike):
        with atomic_write(destination) as stream:
            return write_run(stream, rankings, tag)
    tag = "_".join(tag.split()) or "run"
    line_count = 0
    ranks: list[str] = []
    for query_id, doc_ids, scores in rankings:
        values = scores.tolist() if hasattr(scores, "tolist") else list(map(float, scores))
        if len(doc_ids) != len(values) or any(map(math.isnan, values)):
            raise InputError(f"query {query_id!r}: every document needs a score that is a number")
        if not query_id or not all(doc_ids):
            raise InputError(f"query {query_id!r}: an id is empty")
        if UNSAFE_ID.search("".join(doc_ids)):
            doc_ids = [escape_id(doc_id) for doc_id in doc_ids]
        if not values:
            continue
        prefix, suffix = f"{escape_query_id(query_id)} Q0 ", f" {tag}\n"
        ranks += map(str, range(len(ranks) + 1, len(values) + 1))
        hits = map(" ".join, zip(doc_ids, ranks, _format_scores(values), strict=False))
        destination.write(prefix + (suffix + prefix).join(hits) + suffix)
        line_count += len(values)
    return line_count


def _format_scores(scores: list[float]) -> Iterable[str]:
    """Format `scores` losslessly. msgspec is ten times as fast as `repr`, but has no infinity."""
    text = msgspec.json.encode(scores).decode()
    return map(repr, scores) if "null" in text else text[1:-1].split(",")

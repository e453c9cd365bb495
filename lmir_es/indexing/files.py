"""Track the file behind each document: keep ids unique and stable, and find deleted files.

A file is identified by its absolute path. Its document's id is its path within the loaded
directory, prefixed with parent directories where another file already has that id.
"""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.search_pipeline import get_bypass_option
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.errors import InputError
from lmir_es.formats import PASSAGE_NUMBER_FIELD, TextReader
from lmir_es.indexing import indices, removal, scanning
from lmir_es.indexing.records import IndexRecord, batch_records
from lmir_es.indexing.writing import BulkWriter, LoadReport
from lmir_es.json_values import Json
from lmir_es.source_fields import FILE_FIELD, PARENT_FIELD, restore_source
from lmir_es.transport.api import IndexSearch, run_search
from lmir_es.transport.drivers import Driver
from lmir_es.transport.plan import Plan

_PATH_FIELD = f"{FILE_FIELD}.path"
_PAGE_SIZE = 5000
_IDS_PER_QUERY = 500
_UNTRACKED = "a document with no recorded file"


class FileEntry(NamedTuple):
    """The value of `lmir_file`, which identifies the file of a document."""

    path: str
    digest: str
    id: str  # empty for a file of rows, which have their own ids


def _fetch_entries(index: IndexSchema) -> Plan[list[FileEntry]]:
    yield from indices.refresh_index(index.name, index)
    if _PATH_FIELD not in index.properties:
        return []
    sources = [{key: {"terms": {"field": f"{FILE_FIELD}.{key}"}}} for key in FileEntry._fields]
    composite: Json = {"size": _PAGE_SIZE, "sources": sources}
    entries: list[FileEntry] = []
    while True:
        body = {"size": 0, "aggs": {"files": {"composite": composite}}} | get_bypass_option([index])
        page = (yield from run_search(IndexSearch(index.name, body)))["aggregations"]["files"]
        entries += [FileEntry(**bucket["key"]) for bucket in page["buckets"]]
        if len(page["buckets"]) < _PAGE_SIZE:
            return entries
        composite = composite | {"after": page["after_key"]}


def _count_parents(index: IndexSchema, query: Json) -> Plan[int]:
    """Count the matches of `query`, with all passages of a document counting as one."""
    later_passages = all_of(
        [{"exists": {"field": PARENT_FIELD}}], must_not={"term": {PASSAGE_NUMBER_FIELD: 1}}
    )
    return scanning.count_documents(index, all_of([query], must_not=later_passages))


def _format_path(path: str | Path) -> str:
    """Return `path` as an absolute Unicode path. Symlinks stay, since their targets may change."""
    return os.fsencode(os.path.abspath(path)).decode(errors="backslashreplace")  # noqa: PTH100


def _resolve_path(path: str) -> str:
    """Resolve only the directory of `path`, so that two symlinks to a file remain distinct."""
    return str(Path(os.path.realpath(Path(path).parent), Path(path).name))


def _hash_file(path: Path) -> str:
    if not path.is_file():  # a pipe can be read only once
        return ""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _is_similar(first: str, second: str) -> bool:
    """Return whether the texts share half of their word bigrams. A CJK character is a word."""
    left, right = (set(pairwise(["", *re.findall(r"[!-~]+|\S", text)])) for text in (first, second))
    return 2 * len(left & right) >= len(left | right)


class FileRegistry:
    """The file state of one load into the index `name`, or into a new index if that is None."""

    def __init__(self, driver: Driver, name: str | None, encoding: str | None = None) -> None:
        self._driver = driver
        self._encoding = encoding
        self._name = name
        self._is_fetched = False
        self._index: IndexSchema | None = None
        self._entries: dict[str, list[FileEntry]] = defaultdict(list)  # by resolved current path
        self._owners: dict[str, str] = {}  # the path that has each id
        self._loaded: set[str] = set()
        self._directories: list[str] = []
        self._collisions: list[tuple[FileEntry, str]] = []  # with the id that was taken
        self._notes: list[str] = []

    def register_files(self, root: Path, ids: dict[Path, str | None]) -> dict[Path, dict[str, str]]:
        """Return the `lmir_file` value of each file under `root`, given their default `ids`."""
        if self._name and not self._is_fetched:
            self._is_fetched = True
            self._index = self._driver.run(indices.find_managed_index(self._name))
            for entry in self._driver.run(_fetch_entries(self._index)) if self._index else ():
                self._entries[_resolve_path(entry.path)].append(entry)
                self._owners[entry.id] = entry.path
        files = {f: FileEntry(_format_path(f), _hash_file(f), ids[f] or "") for f in ids}
        if is_directory := root.is_dir():
            self._directories.append(os.path.realpath(_format_path(root)))
        self._detect_move(_format_path(root if is_directory else root.parent), files.values())
        if self._name and self._index:  # by name, since the load may have upgraded the index
            self._reserve_untracked_ids(self._name, self._index, files)
        # Files whose default id is free go first, so that no prefixed id takes it.
        for file in sorted(files, key=lambda file: files[file].id in self._owners):
            files[file] = self._assign_id(files[file])
        return {file: entry._asdict() for file, entry in files.items()}

    def _reserve_untracked_ids(
        self, name: str, index: IndexSchema, files: dict[Path, FileEntry]
    ) -> None:
        """Reserve the ids of documents that have no recorded file and came from another file.

        Text similarity decides. If at least half are similar, the directory is the same one.
        """
        paths = {
            entry.id: str(file)
            for file, entry in files.items()
            if entry.id and entry.digest and self._owners.get(entry.id) in (None, _UNTRACKED)
            if _resolve_path(entry.path) not in self._entries
        }
        is_same_file: dict[str, bool] = {}
        for start in range(0, len(ids := list(paths)), _IDS_PER_QUERY):
            batch = ids[start : start + _IDS_PER_QUERY]
            matches = [{"ids": {"values": batch}}, {"terms": {PARENT_FIELD: batch}}]
            body = {"_source": ["text", PARENT_FIELD], "query": any_of(matches)}
            texts: dict[str, str] = defaultdict(str)
            for hit in scanning.scan_hits(self._driver, name, [index], body):
                source = hit.source or {}
                texts[source.get(PARENT_FIELD, hit.id)] += f"{source.get('text', '')}\n"
            for id_ in texts.keys() & batch:
                file_text = TextReader(paths[id_], self._encoding).read_all()
                is_same_file[id_] = _is_similar(texts[id_], file_text)
        is_same_directory = 2 * sum(is_same_file.values()) >= len(is_same_file)
        for id_, is_same in is_same_file.items():
            if is_same or is_same_directory:
                self._owners.pop(id_, None)  # an earlier source of this load may have reserved it
            else:
                self._owners[id_] = _UNTRACKED

    def _assign_id(self, entry: FileEntry) -> FileEntry:
        key = _resolve_path(entry.path)
        self._loaded.add(key)
        if entry.id and (stored_id := next((e.id for e in self._entries[key] if e.id), None)):
            return entry._replace(id=stored_id)
        if entry.id and entry.id in self._owners:
            parts, default_id = Path(entry.path).parts, entry.id
            suffixes = (Path(*parts[n:]).as_posix() for n in reversed(range(len(parts))))
            free = (s for s in suffixes if len(s) > len(default_id) and s not in self._owners)
            entry = entry._replace(id=next(free, entry.path))
            self._collisions.append((entry, default_id))
        self._entries[key].append(entry)
        self._owners[entry.id] = entry.path
        return entry

    def _detect_move(self, directory: str, files: Iterable[FileEntry]) -> None:
        """Detect a move: no file remains at an old directory, and half are here unchanged."""
        unknown = defaultdict(list)
        for entry in files:
            if _resolve_path(entry.path) not in self._entries:
                unknown[entry.digest].append(os.sep + os.path.relpath(entry.path, directory))
        match_counts = Counter(
            path.removesuffix(suffix)
            for path, entries in self._entries.items()
            for suffix in unknown.get(entries[0].digest, ())
            if path.endswith(suffix) and not os.path.lexists(path)
        )
        for previous, match_count in match_counts.most_common(1):
            paths = [path for path in self._entries if Path(path).is_relative_to(previous or "/")]
            if 2 * match_count < len(paths) or any(map(os.path.lexists, paths)):
                return
            for path in paths:
                entries = self._entries.pop(path)
                self._entries[_resolve_path(directory + path.removeprefix(previous))] += entries
            self._notes.append(f"The files of {previous} have moved to {directory}.")

    def reconcile_files(self, report: LoadReport, *, prune: bool) -> None:
        """After a complete load, count or remove the documents of deleted files."""
        report.notes += self._notes
        if self._collisions:
            entry, default_id = self._collisions[0]
            report.notes.append(
                f"{len(self._collisions):,} files got longer ids, because their ids were in use: "
                f"{self._owners[default_id]} is {default_id!r}, and {entry.path} is {entry.id!r}. "
                "If both are versions of one file, `index remove` the earlier, or `index rebuild`."
            )
        deleted = {
            entry.path: path
            for path, entries in self._entries.items()
            if any(map(Path(path).is_relative_to, self._directories))
            if path not in self._loaded and not os.path.isfile(path)  # noqa: PTH113 (never raises)
            for entry in entries
        }
        if not deleted:
            return
        query = removal.build_terms_query(_PATH_FIELD, deleted)
        index = self._driver.run(indices.fetch_managed_index(report.index))
        if not (count := self._driver.run(_count_parents(index, query))):
            return
        summary = f"{count:,} document{'s' * (count != 1)} of deleted files, such as {min(deleted)}"
        if prune:
            self._driver.run(removal.delete_matching(report.index, index, query))
            report.pruned = count
            report.notes.append(f"Removed {summary}.")
        else:
            moved = {old: new for old, new in deleted.items() if old != new}
            self._update_paths(report.index, moved)
            report.missing = count
            report.notes.append(f"The index has {summary}. --prune (prune=True) removes them.")
        self._driver.run(indices.refresh_index(report.index))

    def _update_paths(self, name: str, paths: dict[str, str]) -> None:
        """Move the documents of deleted files with their directory, so a later prune finds them."""
        if not paths:
            return
        index = self._driver.run(indices.fetch_managed_index(name))
        body = {"query": removal.build_terms_query(_PATH_FIELD, paths)}

        def update_path(source: Json) -> Json:
            file = source[FILE_FIELD]
            return source | {FILE_FIELD: file | {"path": paths[file["path"]]}}

        with closing(scanning.scan_hits(self._driver, name, [index], body)) as hits:
            records = (
                IndexRecord(hit.id, update_path(restore_source(hit.source)), hit.id) for hit in hits
            )
            BulkWriter(self._driver, index, name).write_batches(batch_records(records), None)

"""Detect duplicate document ids within one load."""

import sqlite3
from collections.abc import Sequence

from lmir_es.errors import InputError


class SeenIds:
    """The ids read so far, in a temporary database that spills to disk."""

    def __init__(self) -> None:
        self.count = 0
        # A generator may be resumed on another thread, though never on two at once.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32768;"
            "CREATE TABLE seen (id TEXT PRIMARY KEY, serial INT, origin TEXT) WITHOUT ROWID"
        )

    def add(self, batch: Sequence[tuple[str, object, str]]) -> None:
        """Record the `(id, source, origin)` items of `batch`; raise `InputError` on a duplicate."""
        rows = [(doc[0], serial, doc[2]) for serial, doc in enumerate(batch, self.count)]
        self.count += len(rows)
        try:
            cursor = self._database.executemany("INSERT OR IGNORE INTO seen VALUES (?,?,?)", rows)
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot track ids in the temporary directory: {error}") from error
        if cursor.rowcount == len(rows):
            return
        duplicates = []
        for doc_id, serial, origin in rows:
            query = "SELECT serial, origin FROM seen WHERE id = ?"
            first_serial, first_origin = self._database.execute(query, [doc_id]).fetchone()
            if first_serial != serial:
                duplicates.append(f"{doc_id!r} at {first_origin} and {origin}")
        more = f"; and at least {len(duplicates) - 5} more" if len(duplicates) > 5 else ""
        raise InputError(f"duplicate document ids: {'; '.join(duplicates[:5])}{more}")

    def close(self) -> None:
        """Delete the temporary database."""
        self._database.close()

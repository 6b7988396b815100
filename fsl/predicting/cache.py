"""Embeddings by the content of their images, so that a second command embeds only what is new."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

FILE = "embeddings-2.db"
"""In FSL_HOME. The number is its format's."""

_MOST_BYTES = 2_000_000_000
_USED_BYTES = (
    "SELECT (page_count - freelist_count) * page_size "
    "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_DROP_THE_OLDEST_TENTH = (
    "DELETE FROM entries "
    "WHERE rowid <= (SELECT min(rowid) + (max(rowid) - min(rowid)) / 10 FROM entries)"
)


class Cache:
    """Without a file it holds nothing. A file that cannot be used only costs time."""

    def __init__(self, file: Path | None, note: Callable[[str], None]) -> None:
        self._file, self._note = file, note
        self._db: sqlite3.Connection | None = None
        if file:
            with self._given_up_after_a_fault():
                file.parent.mkdir(parents=True, exist_ok=True)
                self._db = sqlite3.connect(file)
                self._db.execute("CREATE TABLE IF NOT EXISTS entries (key UNIQUE, value)")

    def get(self, key: bytes) -> bytes | None:
        if self._db:
            with self._given_up_after_a_fault():
                for (value,) in self._db.execute("SELECT value FROM entries WHERE key = ?", [key]):
                    return bytes(value)
        return None

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        if (db := self._db) and entries:
            with self._given_up_after_a_fault(), db:
                if db.execute(_USED_BYTES).fetchone()[0] > _MOST_BYTES:
                    db.execute(_DROP_THE_OLDEST_TENTH)
                db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items())

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    @contextmanager
    def _given_up_after_a_fault(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.close()
            self._note(f"Going on without the cache {self._file}, which may be deleted: {error}.")

"""The distinct images of a source, by split and class. No image is decoded here.

The list is a temporary SQLite file, so that memory does not grow with the number of images.
"""

import hashlib
import itertools
import json
import os
import random
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fsl.data.images import Edit
from fsl.data.parallel import on_all_cores
from fsl.data.sources.pictures import Content, Source
from fsl.data.sources.splitting import complete_splits
from fsl.listener import Listener

_RUN_LENGTH = 32
_FILES_IN_A_TASK, _FILES_AHEAD = 1000, 128
# Hashing is so quick that only this many files pay for starting processes.
_FILES_WORTH_PROCESSES = 20_000


class Item(NamedTuple):
    """All that another process needs to read one image."""

    label: str
    file: str
    edit: Edit
    held: Content | None

    def read(self, root: Path) -> Content:
        if self.held is not None:
            return self.held
        with open(os.path.join(root, self.file), "rb") as stream:
            return stream.read()


def read_ahead(root: Path, items: list[Item]) -> Iterator[Item]:
    """The items, with the disk already fetching the next ones.

    A source too large for the page cache would otherwise wait for each file in turn.
    """
    for start in range(0, len(items), _FILES_AHEAD):
        block = items[start : start + _FILES_AHEAD]
        for item in block:
            if item.held is None and hasattr(os, "posix_fadvise"):
                _prefetch(os.path.join(root, item.file))
        yield from block


def _prefetch(path: str) -> None:
    # Reading it reports what is wrong with it.
    with suppress(OSError, ValueError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


class Inventory:
    def __init__(self, source: Source, listener: Listener) -> None:
        self.source, self._db = source, sqlite3.connect("")
        self.duplicates: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}
        self.total_bytes = 0
        listener.activity("listing files")
        self.classes = complete_splits(self._list(), source.notes)
        self._hash(listener)
        self._drop_copies()
        self._db.executescript(
            f"""CREATE TABLE images AS SELECT *,
                (row_number() OVER (class ORDER BY sha256) - 1)
                    % max(1, count(*) OVER class / {_RUN_LENGTH}) AS run
                FROM listed WHERE sha256 IS NOT NULL WINDOW class AS (PARTITION BY label);
            DROP TABLE listed;
            CREATE INDEX by_run ON images (label, run, sha256);"""
        )

    def _list(self) -> dict[str | None, set[str]]:
        self._db.execute("CREATE TABLE listed (label, file, edit, held, sha256)")
        found: dict[str | None, set[str]] = {}

        def rows() -> Iterator[tuple[object, ...]]:
            for split, label, file, edit, held in self.source.pictures:
                found.setdefault(split, set()).add(label)
                yield label, file, json.dumps(edit) if any(edit) else None, held

        self._db.executemany("INSERT INTO listed VALUES (?, ?, ?, ?, NULL)", rows())
        return found

    def _items(self, rest_of_query: str, *values: object) -> list[Item]:
        rows = self._db.execute(f"SELECT label, file, edit, held FROM {rest_of_query}", values)
        return [
            Item(
                label,
                file,
                Edit(*json.loads(edit)) if edit else Edit(),
                None if held is None else self.source.held[held],
            )
            for label, file, edit, held in rows
        ]

    def _hash(self, listener: Listener) -> None:
        (count,) = self._db.execute("SELECT count(*) FROM listed").fetchone()
        starts, some_rows = range(0, count, _FILES_IN_A_TASK), "listed WHERE rowid > ? LIMIT ?"
        tasks = ((self.source.root, self._items(some_rows, n, _FILES_IN_A_TASK)) for n in starts)
        with on_all_cores(_checksums, tasks, count > _FILES_WORTH_PROCESSES) as results:
            for start, (checksums, size, unreadable) in zip(starts, results, strict=True):
                rows = zip(checksums, itertools.count(start + 1))
                self._db.executemany("UPDATE listed SET sha256 = ? WHERE rowid = ?", rows)
                self.total_bytes += size
                self.unreadable |= unreadable
                listener.activity("reading files", start + len(checksums), count)

    def _drop_copies(self) -> None:
        """Those that would leak an answer into an episode. The held-out one is kept."""
        rank = {name: i for i, names in enumerate(self.classes.values()) for name in names}
        copies = self._db.execute(
            """SELECT sha256, rowid, label, file FROM listed WHERE sha256 IN
            (SELECT sha256 FROM listed GROUP BY sha256 HAVING count(*) > 1) ORDER BY 1, 2"""
        )
        dropped = []
        for _, group in itertools.groupby(copies, key=lambda row: row[0]):
            rows = sorted(group, key=lambda row: -rank[row[2]])
            _, _, first_label, first_file = rows[0]
            kept: dict[str, str] = {}
            for _, row, label, file in rows:
                if label in kept or rank[label] < rank[first_label]:
                    self.duplicates[file] = kept.get(label, first_file)
                    dropped.append((row,))
                else:
                    kept[label] = file
        self._db.executemany("DELETE FROM listed WHERE rowid = ?", dropped)

    def fingerprint(self) -> str:
        """A hash of the readable images' bytes, classes and splits, and not of any file name.

        It is that of the JSON `[{split: {class: [checksums]}}]`, taken a class at a time.
        """
        whole = hashlib.sha256(b"[{")
        for position, split in enumerate(sorted(self.classes)):
            whole.update(f'{", " if position else ""}"{split}": {{'.encode())
            for number, name in enumerate(self.classes[split]):
                rows = self._db.execute("SELECT sha256, file FROM images WHERE label = ?", (name,))
                sums = sorted(sha256.hex() for sha256, file in rows if file not in self.unreadable)
                whole.update(f"{', ' if number else ''}{json.dumps({name: sums})[1:-1]}".encode())
            whole.update(b"}")
        whole.update(b"}]")
        return whole.hexdigest()

    def plan_shards(self, split: str, shard_images: int) -> list[list[tuple[str, int]]]:
        """Deal each class out in runs: every class's first run, then every second run, and so on.

        A shard thus holds as many classes as it can, and the first shards are a fair sample.
        """
        generator, runs = random.Random(0), []
        for name in self.classes[split]:
            query = "SELECT run, count(*) FROM images WHERE label = ? GROUP BY run ORDER BY run"
            sizes = self._db.execute(query, (name,)).fetchall() or [(0, 0)]
            runs += [(run, generator.random(), name, size) for run, size in sizes]
        shards: list[list[tuple[str, int]]] = []
        load = shard_images
        for run, _, name, size in sorted(runs):
            if size and load + size > shard_images:
                shards.append([])
                load = 0
            if size:
                shards[-1].append((name, run))
                load += size
        return shards

    def items_of(self, runs: list[tuple[str, int]]) -> list[Item]:
        query = "images WHERE label = ? AND run = ? ORDER BY sha256"
        return [item for run in runs for item in self._items(query, *run)]


def _checksums(root: Path, items: list[Item]) -> tuple[list[bytes | None], int, dict[str, str]]:
    checksums, size, unreadable = list[bytes | None](), 0, {}
    for item in read_ahead(root, items):
        try:
            content = item.read(root)
        except (OSError, ValueError) as error:
            unreadable[item.file] = getattr(error, "strerror", None) or str(error)
            checksums.append(None)
            continue
        if not isinstance(content, bytes):
            content = f"{content.shape}".encode() + content.tobytes()
        edit = json.dumps(item.edit).encode() if any(item.edit) else b""
        checksums.append(hashlib.sha256(content + edit).digest())
        size += len(content)
    return checksums, size, unreadable

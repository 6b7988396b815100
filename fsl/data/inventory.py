"""The images of a source, by class. No image is decoded here.

The list is a temporary SQLite file, so that memory does not grow with the number of images.
"""

import hashlib
import itertools
import json
import os
import random
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fsl.data.images import Edit
from fsl.data.parallel import on_all_cores
from fsl.data.sources.names import spelling
from fsl.data.sources.pictures import Content, Source
from fsl.errors import some
from fsl.listener import Listener
from fsl.records import digest

_RUN_LENGTH = 32
_FILES_IN_A_TASK, _FILES_AHEAD = 1000, 128
# Hashing is so quick that only this many files pay for starting processes.
_FILES_WORTH_PROCESSES = 20_000


class Item(NamedTuple):
    """All that another process needs to read one image."""

    row: int
    label: str
    file: str
    edit: Edit
    held: Content | None
    """What a shard is to store, once that differs from the file; or else an array's pixels."""

    def read(self, root: Path) -> Content:
        if self.held is not None:
            return self.held
        with open(os.path.join(root, self.file), "rb") as stream:
            return stream.read()


def read_ahead(root: Path, items: list[Item]) -> Iterator[Item]:
    """The items, with the disk already fetching the next ones.

    A source too large for the page cache would otherwise wait for each file in turn.
    """
    for block in itertools.batched(items, _FILES_AHEAD):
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
        # Any thread may collect it, and so close it.
        self.source, self._db = source, sqlite3.connect("", check_same_thread=False)
        self.found: dict[str | None, set[str]] = {}
        """The classes in each split that the source gives, or in none."""
        self.unreadable: dict[str, str] = {}
        self.total_bytes = 0
        listener.activity("listing files")
        self._list()
        self._merge_spellings()
        self._hash(listener)

    def __del__(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM images").fetchone()[0])

    def _list(self) -> None:
        self._db.executescript(
            """CREATE TABLE images (row INTEGER PRIMARY KEY, label, file, edit, held, sha256, run);
            CREATE TABLE prepared (row INTEGER PRIMARY KEY, identity, stored);"""
        )

        def rows() -> Iterator[tuple[object, ...]]:
            for split, label, file, edit, held in self.source.pictures:
                self.found.setdefault(split, set()).add(label)
                yield label, file, json.dumps(edit) if any(edit) else None, held

        self._db.executemany(
            "INSERT INTO images (label, file, edit, held) VALUES (?, ?, ?, ?)", rows()
        )
        self._db.execute("CREATE INDEX by_label ON images (label)")

    def _merge_spellings(self) -> None:
        first: dict[str, str] = {}
        names = sorted(set[str]().union(*self.found.values()))
        merged = {
            name: kept for name in names if (kept := first.setdefault(spelling(name), name)) != name
        }
        self.merge(merged, "as their names differ only in letter case, Unicode form or spaces")

    def merge(self, merged: Mapping[str, str], reason: str) -> None:
        """Put each class into another, which is then in the splits of both."""
        if merged:
            self._db.executemany("UPDATE images SET label = ?2 WHERE label = ?1", merged.items())
            self.found = {s: {merged.get(n, n) for n in names} for s, names in self.found.items()}
            pairs = some([f"{name!r} into {kept!r}" for name, kept in merged.items()])
            self.source.notes.append(f"Merged classes, {reason}: {pairs}.")

    def _hash(self, listener: Listener) -> None:
        count, done = len(self), 0
        tasks = ((self.source.root, items) for items in self.batches(_FILES_IN_A_TASK))
        with on_all_cores(_checksums, tasks, count > _FILES_WORTH_PROCESSES) as results:
            for checksums, size, unreadable in results:
                self._db.executemany(
                    "UPDATE images SET sha256 = ?2 WHERE row = ?1", checksums.items()
                )
                self.total_bytes += size
                self.reject(unreadable)
                listener.activity("reading files", done := done + len(checksums), count)

    def batches(self, size: int) -> Iterator[list[Item]]:
        last = 0
        while items := self._items("row > ? ORDER BY row LIMIT ?", last, size):
            last = items[-1].row
            yield items

    def item(self, row: int) -> Item:
        return self._items("row = ?", row)[0]

    def _items(self, condition: str, *values: object) -> list[Item]:
        query = (
            "SELECT row, label, file, edit, held, stored FROM images LEFT JOIN prepared USING (row)"
        )
        return [
            Item(
                row,
                label,
                file,
                Edit(*json.loads(edit)) if edit else Edit(),
                stored or (None if held is None else self.source.held[held]),
            )
            for row, label, file, edit, held, stored in self._db.execute(
                f"{query} WHERE {condition}", values
            )
        ]

    def reject(self, reasons: Mapping[int, str]) -> None:
        self.unreadable |= {self.item(row).file: reason for row, reason in reasons.items()}
        self.remove(reasons)

    def remove(self, rows: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM images WHERE row = ?", ((row,) for row in rows))

    def record(self, prepared: Iterable[tuple[int, bytes, bytes | None]]) -> None:
        """Rows, their images' identities, and what to store where that is not the file."""
        self._db.executemany("INSERT INTO prepared VALUES (?, ?, ?)", prepared)

    def identities(self) -> Iterator[tuple[int, bytes]]:
        return self._db.execute(
            "SELECT row, identity FROM images JOIN prepared USING (row) ORDER BY row"
        )

    def identity(self, row: int) -> bytes:
        return bytes(
            self._db.execute("SELECT identity FROM prepared WHERE row = ?", (row,)).fetchone()[0]
        )

    def describe(self, row: int) -> tuple[str, str, bytes]:
        """Its class, file and checksum."""
        label, file, sha256 = self._db.execute(
            "SELECT label, file, sha256 FROM images WHERE row = ?", (row,)
        ).fetchone()
        return label, file, sha256

    def repeated(self) -> Iterator[list[int]]:
        """The rows of each file that is there more than once, byte for byte."""
        query = "SELECT group_concat(row) FROM images GROUP BY sha256 HAVING count(*) > 1"
        return (list(map(int, rows.split(","))) for (rows,) in self._db.execute(query).fetchall())

    def class_sizes(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT label, count(*) FROM images GROUP BY label"))

    def key(self) -> str:
        """A hash of all that a pack of it depends on. Unreadable files count, to be reported."""
        given = {str(split): sorted(names) for split, names in self.found.items()}
        return digest(self.fingerprint(given), sorted(self.unreadable))

    def fingerprint(self, classes: Mapping[str, list[str]], without: Collection[str] = ()) -> str:
        """A hash of the images' bytes, classes and splits, and not of any file name.

        It is that of the JSON `[{split: {class: [checksums]}}]`, taken a class at a time.
        """
        whole = hashlib.sha256(b"[{")
        for position, split in enumerate(sorted(classes)):
            whole.update(f'{", " if position else ""}"{split}": {{'.encode())
            for number, name in enumerate(classes[split]):
                rows = self._db.execute("SELECT sha256, file FROM images WHERE label = ?", (name,))
                sums = sorted(sha256.hex() for sha256, file in rows if file not in without)
                whole.update(f"{', ' if number else ''}{json.dumps({name: sums})[1:-1]}".encode())
            whole.update(b"}")
        whole.update(b"}]")
        return whole.hexdigest()

    def deal_runs(self) -> None:
        """Once the images are final."""
        self._db.executescript(
            f"""UPDATE images SET run = dealt.run FROM (SELECT row,
                (row_number() OVER (class ORDER BY sha256) - 1)
                    % max(1, count(*) OVER class / {_RUN_LENGTH}) AS run
                FROM images WINDOW class AS (PARTITION BY label)) AS dealt
                WHERE images.row = dealt.row;
            CREATE INDEX by_run ON images (label, run, sha256);"""
        )

    def plan_shards(self, classes: list[str], shard_images: int) -> list[list[tuple[str, int]]]:
        """Deal each class out in runs: every class's first run, then every second run, and so on.

        A shard thus holds as many classes as it can, and the first shards are a fair sample.
        """
        generator, runs = random.Random(0), []
        for name in classes:
            query = "SELECT run, count(*) FROM images WHERE label = ? GROUP BY run ORDER BY run"
            sizes = self._db.execute(query, (name,)).fetchall()
            runs += [(run, generator.random(), name, size) for run, size in sizes]
        shards: list[list[tuple[str, int]]] = []
        load = shard_images
        for run, _, name, size in sorted(runs):
            if load + size > shard_images:
                shards.append([])
                load = 0
            shards[-1].append((name, run))
            load += size
        return shards

    def items_of(self, runs: list[tuple[str, int]]) -> list[Item]:
        condition = "label = ? AND run = ? ORDER BY sha256"
        return [item for run in runs for item in self._items(condition, *run)]


def _checksums(root: Path, items: list[Item]) -> tuple[dict[int, bytes], int, dict[int, str]]:
    checksums, size, unreadable = {}, 0, {}
    for item in read_ahead(root, items):
        try:
            content = item.read(root)
        except (OSError, ValueError) as error:
            unreadable[item.row] = getattr(error, "strerror", None) or str(error)
            continue
        if not isinstance(content, bytes):
            content = f"{content.shape}".encode() + content.tobytes()
        edit = json.dumps(item.edit).encode() if any(item.edit) else b""
        checksums[item.row] = hashlib.sha256(content + edit).digest()
        size += len(content)
    return checksums, size, unreadable

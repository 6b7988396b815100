"""What identifies each image of a split by its content, without its shard being read."""

import hashlib
import io
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from fsl.data.images import open_stored
from fsl.data.likeness import (
    SIGNATURE_BYTES,
    Pairs,
    copy_groups,
    is_same_photograph,
    signatures,
    thumbnail,
)
from fsl.data.manifest import Split
from fsl.data.shards import read_shard
from fsl.records import digest
from fsl.storage import Location

IDENTITY = np.dtype([("checksum", "<u8"), ("signature", "u1", (SIGNATURE_BYTES,))])
CONTENTS = np.dtype([("identity", IDENTITY), ("label", "<i4"), ("is_copy", "?")])

Identities = NDArray[np.void]
Contents = NDArray[np.void]
"""A row for each sample of a split, in order. Only shards of format 1 can hold copies."""


def identify(stored: Sequence[bytes], thumbnails: Sequence[NDArray[np.uint8]]) -> Identities:
    identities = np.empty(len(stored), IDENTITY)
    identities["checksum"] = [
        int.from_bytes(hashlib.sha256(image).digest()[:8]) for image in stored
    ]
    identities["signature"] = signatures(thumbnails)
    return identities


def are_same_stored(first: bytes, second: bytes) -> bool:
    return is_same_photograph(open_stored(first), open_stored(second))


def contents_file(split: str) -> str:
    return f"{split}-contents.npy"


def write_contents(contents: Contents, file: Location) -> str:
    """Returns the file's SHA-256."""
    stream = io.BytesIO()
    np.save(stream, contents)
    file.write(stream.getvalue())
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def read_contents(split: Split, cache: Location) -> Contents:
    """Of a whole split. What its pack lacks is made from the shards, and kept in `cache`."""
    content = (split.root / contents_file(split.name)).read_if_present()
    if content is None or hashlib.sha256(content).hexdigest() != split.contents_sha256:
        file = cache / f"contents/{digest(split.checksums)[:20]}.npy"
        if len(content := file.read_if_present() or b"") <= split.images * CONTENTS.itemsize:
            write_contents(_from_shards(split), file)
            content = file.read()
    contents: Contents = np.load(io.BytesIO(content))
    return contents


def _from_shards(split: Split) -> Contents:
    contents, start = np.zeros(split.images, CONTENTS), 0
    with closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE images (row INTEGER PRIMARY KEY, stored)")
        for shard in split.shards:
            samples = read_shard(split, shard)
            stored, own = [sample.image for sample in samples], contents[start:][: len(samples)]
            own["identity"] = identify(stored, [thumbnail(open_stored(image)) for image in stored])
            own["label"] = [sample.label for sample in samples]
            db.executemany("INSERT INTO images VALUES (?, ?)", enumerate(stored, start))
            start += len(samples)

        def are_same(pairs: Pairs) -> Iterator[bool]:
            for pair in pairs.tolist():
                (first,), (second,) = db.execute(
                    "SELECT stored FROM images WHERE row IN (?, ?)", pair
                )
                yield are_same_stored(first, second)

        for _, *copies in copy_groups(contents["identity"]["signature"].copy(), are_same):
            contents["is_copy"][copies] = True
    return contents

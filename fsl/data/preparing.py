"""Decode each image of a source once: for what a shard will store, and for its identity."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fsl.data.contents import identify
from fsl.data.decoding import UnreadableImageError
from fsl.data.depth import DeepImage, Extent, Ranges, ranges_of
from fsl.data.images import for_shard, to_png
from fsl.data.inventory import Inventory, Item, read_ahead
from fsl.data.likeness import thumbnail
from fsl.data.parallel import on_all_cores
from fsl.listener import Listener

_MOST_IMAGES_IN_A_TASK, _BYTES_IN_A_TASK = 512, 8_000_000
# Below both, starting processes costs more than it saves.
_BYTES_WORTH_PROCESSES, _IMAGES_WORTH_PROCESSES = 16_000_000, 8000


class _Prepared(NamedTuple):
    images: list[tuple[int, bytes, bytes | None]]
    deep: dict[int, Extent]
    """Those that have to wait for the data set's range."""
    unreadable: dict[int, str]


def is_worth_processes(inventory: Inventory) -> bool:
    return (
        inventory.total_bytes > _BYTES_WORTH_PROCESSES or len(inventory) > _IMAGES_WORTH_PROCESSES
    )


def prepare(inventory: Inventory, shorter_side: int, listener: Listener) -> Ranges:
    count, pays = len(inventory), is_worth_processes(inventory)
    size = min(_MOST_IMAGES_IN_A_TASK, 1 + _BYTES_IN_A_TASK * count // (1 + inventory.total_bytes))
    deep: dict[int, Extent] = {}
    done = 0

    def run(batches: Iterable[list[Item]], ranges: Ranges | None) -> None:
        nonlocal done
        tasks = ((inventory.source.root, items, shorter_side, ranges) for items in batches)
        with on_all_cores(_prepare, tasks, pays) as results:
            for prepared in results:
                inventory.record(prepared.images)
                inventory.reject(prepared.unreadable)
                deep.update(prepared.deep)
                listener.activity("decoding", done := done + len(prepared.images), count)

    run(inventory.batches(size), None)
    ranges = ranges_of(deep.values())
    run(([*map(inventory.item, rows)] for rows in itertools.batched(list(deep), size)), ranges)
    return ranges


def _prepare(root: Path, items: list[Item], shorter_side: int, ranges: Ranges | None) -> _Prepared:
    prepared, rows, stored, thumbnails = _Prepared([], {}, {}), [], [], []
    for item in read_ahead(root, items):
        given = item.read(root)
        content = given if isinstance(given, bytes) else to_png(given)
        try:
            decoded = item.edit.decode(content, shorter_side)
            if ranges is None and isinstance(decoded.image, DeepImage):
                prepared.deep[item.row] = decoded.image.extent()
                continue
            image, picture = for_shard(content, decoded, shorter_side, ranges or {}, item.edit)
        except UnreadableImageError as error:
            prepared.unreadable[item.row] = str(error)
            continue
        rows.append((item.row, None if image is given else image))
        stored.append(image)
        thumbnails.append(thumbnail(picture))
    for (row, changed), identity in zip(rows, identify(stored, thumbnails), strict=True):
        prepared.images.append((row, identity.tobytes(), changed))
    return prepared

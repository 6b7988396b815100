"""Keep each photograph of a source once, so that none is its own query or leaks across splits."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fsl.data.contents import IDENTITY, are_same_stored
from fsl.data.inventory import Inventory, Item
from fsl.data.likeness import Pairs, copy_groups
from fsl.data.parallel import on_all_cores
from fsl.data.sources.names import SPLITS
from fsl.errors import some
from fsl.listener import Listener

_PAIRS_IN_A_TASK, _PAIRS_WORTH_PROCESSES = 100, 2000


def find_copies(inventory: Inventory, listener: Listener) -> list[list[int]]:
    """The rows of each photograph that is there more than once."""
    listener.activity("looking for copies")
    # Equal files are sure to be found, whatever else looks like them.
    twins = {min(rows): rows for rows in inventory.repeated()}
    spare = {row for first, rows in twins.items() for row in rows if row != first}
    rows, signatures = np.empty(len(inventory) - len(spare), np.int32), bytearray()
    start = IDENTITY["checksum"].itemsize
    for position, (row, identity) in enumerate(
        e for e in inventory.identities() if e[0] not in spare
    ):
        rows[position] = row
        signatures += identity[start:]

    def are_same(pairs: Pairs) -> Iterator[bool]:
        items = ((inventory.item(int(a)), inventory.item(int(b))) for a, b in rows[pairs])
        tasks = (
            (inventory.source.root, batch) for batch in itertools.batched(items, _PAIRS_IN_A_TASK)
        )
        with on_all_cores(_are_same, tasks, len(pairs) > _PAIRS_WORTH_PROCESSES) as results:
            yield from itertools.chain.from_iterable(results)

    table = np.frombuffer(signatures, np.uint8).reshape(len(rows), *IDENTITY["signature"].shape)
    groups = [
        [twin for row in rows[group].tolist() for twin in twins.pop(row, [row])]
        for group in copy_groups(table, are_same)
    ]
    return [*groups, *twins.values()]


def _are_same(root: Path, pairs: tuple[tuple[Item, Item], ...]) -> list[bool]:
    return [are_same_stored(*(bytes(item.read(root)) for item in pair)) for pair in pairs]


def merge_copied_classes(inventory: Inventory, groups: list[list[int]]) -> None:
    """A class that is there again under another name, or through a link, is one class."""
    sizes, shared = inventory.class_sizes(), Counter[tuple[str, str]]()
    rank = {name: SPLITS.index(s) for s in SPLITS for name in inventory.found.get(s, ())}
    for group in groups:
        names = {inventory.describe(row)[0] for row in group}
        kept, *others = sorted(names, key=lambda name: (-rank.get(name, 0), -sizes[name], name))
        shared.update((other, kept) for other in others)
    merged = {
        other: kept
        for (other, kept), count in sorted(shared.items(), key=lambda entry: entry[1])
        if 2 * count > min(sizes[other], sizes[kept]) and (count > 1 or sizes[other] == 1)
    }
    for other in merged:
        while merged[other] in merged:
            merged[other] = merged[merged[other]]
    # The splits that the source gives stay as they are, and the held-out one has the class.
    inventory.found = {split: names - merged.keys() for split, names in inventory.found.items()}
    inventory.merge(merged, "as they hold the same images")


def drop_copies(
    inventory: Inventory, groups: list[list[int]], classes: dict[str, list[str]]
) -> dict[str, str]:
    """The held-out copy is kept. Returns the reason for each file that is left out."""
    rank = {name: position for position, names in enumerate(classes.values()) for name in names}
    reasons, dropped, disputed = {}, [], []
    for group in groups:
        members = [(*inventory.describe(row), row) for row in group]
        # By checksum, so that the choice does not depend on the layout or on file names.
        members.sort(key=lambda member: (-rank[member[0]], member[0], member[2], member[3]))
        (kept_label, kept_file, kept_sha256, _), *others = members
        for label, file, sha256, row in others:
            reasons[file] = f"same {'bytes' if sha256 == kept_sha256 else 'picture'} as {kept_file}"
            dropped.append(row)
            if label != kept_label:
                disputed.append(f"{file} is also {kept_label}")
    inventory.remove(dropped)
    if disputed:
        inventory.source.notes.append(
            f"{len(disputed)} image(s) are in two classes, and were kept in one: {some(disputed)}."
        )
    return reasons

"""Pack a source into shards and a manifest."""

import re
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveInt

from fsl.data.contents import CONTENTS, IDENTITY, contents_file, write_contents
from fsl.data.deduplicating import drop_copies, find_copies, merge_copied_classes
from fsl.data.images import refuse_unreadable
from fsl.data.inventory import Inventory, Item, read_ahead
from fsl.data.manifest import MANIFEST, Dataset, Manifest, Shard, SplitContents
from fsl.data.metadata import JPEG
from fsl.data.parallel import on_all_cores
from fsl.data.preparing import is_worth_processes, prepare
from fsl.data.shards import Sample, write_shard
from fsl.data.sources.splitting import Splits, TooFewClassesError, complete_splits
from fsl.errors import UsageError, some
from fsl.limits import MOST_STORED_SIDE
from fsl.listener import Listener
from fsl.records import Settings
from fsl.storage import DiskLocation, Location

UNFINISHED = "UNFINISHED.txt"

_OWN_FILES = re.compile(
    rf"(train|val|test)-(\d{{5,}}\.tar|contents\.npy)|\.\w{{32}}\.partial|{UNFINISHED}"
)


class PackSettings(Settings):
    shorter_side: int = Field(256, ge=8, le=MOST_STORED_SIDE)
    shard_images: PositiveInt = 1024
    skip_bad: bool = False
    for_training: bool = True
    """Otherwise, classes that are too few to split are all test classes."""


def pack(
    inventory: Inventory, dest: Location, settings: PackSettings, listener: Listener
) -> Dataset:
    """Write the shards, and last of all the manifest that makes them a data set."""
    there, notes = Dataset.open(dest), inventory.source.notes
    if there is None:
        _check_free(dest)
    # So that a refusal does not wait for the decoding.
    if not inventory.unreadable:
        split_classes(inventory, settings, [])
    ranges = prepare(inventory, settings.shorter_side, listener)
    _account_for_unreadable(inventory, settings.skip_bad)
    groups = find_copies(inventory, listener)
    merge_copied_classes(inventory, groups)
    # An evaluation scores all classes, so the drawn splits are not worth a word.
    splits = split_classes(inventory, settings, notes if settings.for_training else [])
    duplicates, sizes = drop_copies(inventory, groups, splits.classes), inventory.class_sizes()
    classes = {split: [n for n in names if n in sizes] for split, names in splits.classes.items()}
    fingerprint = inventory.fingerprint(classes)
    if there:
        raise _taken(
            dest,
            f"already holds a data set, with fingerprint {there.fingerprint[:12]} at "
            f"{there.manifest.shorter_side} px. This one would have {fingerprint[:12]} at "
            f"{settings.shorter_side} px",
        )
    _remove_own_files(dest)
    try:
        (dest / UNFINISHED).write(b"This is no data set. Give `fsl pack` again to make it one.\n")
        manifest = Manifest(
            fingerprint=fingerprint,
            shorter_side=settings.shorter_side,
            splits=_write_splits(inventory, classes, dest, settings.shard_images, listener),
            left_out=duplicates | inventory.unreadable,
            ranges=ranges,
            splits_are_drawn=splits.are_drawn,
            has_families=splits.are_drawn and inventory.source.has_families,
        )
        manifest.store(dest / MANIFEST)
    except BaseException:
        if not (dest / MANIFEST).read_if_present():
            _remove_own_files(dest)
        raise
    (dest / UNFINISHED).remove()
    if duplicates:
        notes.append(f"Left out {len(duplicates)} duplicate(s): {some(sorted(duplicates))}.")
    for kind, (black, white) in ranges.items():
        notes.append(f"In {kind} images of over 8 bits, {black:g} is black and {white:g} white.")
    listener.note_all(notes)
    return Dataset(dest, manifest)


def split_classes(inventory: Inventory, settings: PackSettings, notes: list[str]) -> Splits:
    sizes = inventory.class_sizes()
    found = {split: names & sizes.keys() for split, names in inventory.found.items()}
    try:
        return complete_splits(found, notes, inventory.source.has_families)
    except TooFewClassesError as error:
        if settings.for_training:
            raise UsageError("\n".join([*inventory.source.notes, str(error)])) from None
        return Splits({"test": sorted(sizes)}, are_drawn=True)


def _taken(dest: Location, problem: str) -> UsageError:
    return UsageError(f"{dest} {problem}. Nothing is overwritten, so choose another folder.")


def _check_free(dest: Location) -> None:
    """Empty, or with only what a pack that was killed has left."""
    present = dest.sizes()
    is_marked = UNFINISHED in present or all(name.endswith(".partial") for name in present)
    if not (is_marked and all(map(_OWN_FILES.fullmatch, present))):
        raise _taken(dest, f"is not empty: it holds {some(sorted(present))}")
    if isinstance(dest, DiskLocation) and dest.path.is_file():
        raise _taken(dest, "is a file")


def _remove_own_files(dest: Location) -> None:
    # The mark goes last.
    for name in sorted(filter(_OWN_FILES.fullmatch, dest.sizes()), key=UNFINISHED.__eq__):
        (dest / name).remove()


def _account_for_unreadable(inventory: Inventory, skip_bad: bool) -> None:
    unreadable, root = inventory.unreadable, inventory.source.root
    if not len(inventory):
        reasons = some([f"{file} ({why})" for file, why in sorted(unreadable.items())])
        raise UsageError(
            f"{root} has no labelled image that can be read: {reasons or 'none is listed'}."
        )
    if not skip_bad:
        refuse_unreadable(unreadable, "fsl pack --skip-bad", f" in {root}")
    if unreadable:
        names = some(sorted(unreadable))
        inventory.source.notes.append(f"Left out {len(unreadable)} unreadable file(s): {names}.")


def _write_splits(
    inventory: Inventory,
    classes: dict[str, list[str]],
    dest: Location,
    shard_images: int,
    listener: Listener,
) -> dict[str, SplitContents]:
    inventory.deal_runs()
    plans = {split: inventory.plan_shards(names, shard_images) for split, names in classes.items()}
    written, done, total = {}, 0, sum(map(len, plans.values()))
    for split, plan in plans.items():
        numbers, sizes = {name: n for n, name in enumerate(classes[split])}, inventory.class_sizes()
        contents, start = np.zeros(sum(sizes[name] for name in numbers), CONTENTS), 0
        tasks = (
            (
                inventory.source.root,
                items,
                [numbers[item.label] for item in items],
                dest,
                f"{split}-{index:05d}.tar",
            )
            for index, items in enumerate(map(inventory.items_of, plan))
        )
        shards = []
        with on_all_cores(_pack_shard, tasks, is_worth_processes(inventory)) as results:
            for shard, rows, labels in results:
                own = contents[start : (start := start + len(rows))]
                own["identity"] = np.frombuffer(b"".join(map(inventory.identity, rows)), IDENTITY)
                own["label"] = labels
                shards.append(shard)
                listener.activity("packing", done := done + 1, total)
        sha256 = write_contents(contents, dest / contents_file(split))
        written[split] = SplitContents(
            classes=classes[split], shards=shards, contents_sha256=sha256
        )
    return written


def _pack_shard(
    root: Path, items: list[Item], labels: list[int], dest: Location, name: str
) -> tuple[Shard, list[int], list[int]]:
    samples = []
    for item, label in zip(read_ahead(root, items), labels, strict=True):
        image = bytes(item.read(root))
        samples.append(Sample(label, item.file, "jpg" if image.startswith(JPEG) else "png", image))
    return write_shard(dest, name, samples), [item.row for item in items], labels

"""Pack a source into shards and a manifest."""

import re
from pathlib import Path

from fsl.data.images import UnreadableImageError, for_shard, refuse_unreadable, to_png
from fsl.data.inventory import Inventory, Item, read_ahead
from fsl.data.manifest import MANIFEST, Dataset, Manifest, Shard, SplitContents
from fsl.data.parallel import on_all_cores
from fsl.data.shards import Sample, write_shard
from fsl.errors import UsageError, some
from fsl.listener import Listener
from fsl.records import Settings
from fsl.storage import DiskLocation, Location

UNFINISHED = "UNFINISHED.txt"

_OWN_FILES = re.compile(rf"(train|val|test)-\d{{5}}\.tar|\.\w{{32}}\.partial|{UNFINISHED}")
# Below this many bytes, starting processes costs more than it saves.
_BYTES_WORTH_PROCESSES = 16_000_000


class PackSettings(Settings):
    shorter_side: int = 256
    shard_images: int = 1024
    skip_bad: bool = False


def _pack_shard(
    root: Path, items: list[Item], labels: list[int], dest: Location, name: str, shorter_side: int
) -> tuple[Shard, dict[str, str]]:
    samples, unreadable = [], {}
    for item, label in zip(read_ahead(root, items), labels, strict=True):
        content = item.read(root)
        content = content if isinstance(content, bytes) else to_png(content)
        try:
            samples.append(Sample(label, item.file, *for_shard(content, shorter_side, item.edit)))
        except UnreadableImageError as error:
            unreadable[item.file] = str(error)
    return write_shard(dest, name, samples), unreadable


def pack(
    inventory: Inventory, dest: Location, settings: PackSettings, listener: Listener
) -> Dataset:
    """Write the shards, and last of all the manifest that makes them a data set."""
    _check_free(dest, inventory, settings)
    _remove_own_files(dest)
    (dest / UNFINISHED).write(b"This is no data set. Give `fsl pack` again to make it one.\n")
    try:
        shards = _write_shards(inventory, dest, settings, listener)
        notes = _account_for_left_out(inventory, settings.skip_bad)
    except BaseException:
        _remove_own_files(dest)
        raise
    manifest = Manifest(
        fingerprint=inventory.fingerprint(),
        shorter_side=settings.shorter_side,
        splits={
            split: SplitContents(classes=classes, shards=shards[split])
            for split, classes in inventory.classes.items()
        },
        left_out={name: f"same bytes as {kept}" for name, kept in inventory.duplicates.items()}
        | inventory.unreadable,
    )
    manifest.store(dest / MANIFEST)
    (dest / UNFINISHED).remove()
    for note in inventory.source.notes + notes:
        listener.note(note)
    return Dataset(dest, manifest)


def _check_free(dest: Location, inventory: Inventory, settings: PackSettings) -> None:
    """Empty, or with only what a pack that was killed has left."""
    present, problem = dest.sizes(), ""
    if there := Dataset.open(dest):
        theirs, ours = there.fingerprint[:12], inventory.fingerprint()[:12]
        problem = (
            f"already holds a data set, with fingerprint {theirs} at {there.manifest.shorter_side}"
            f" px. This one would have {ours} at {settings.shorter_side} px"
        )
    elif present and not (UNFINISHED in present and all(map(_OWN_FILES.fullmatch, present))):
        problem = f"is not empty: it holds {some(sorted(present))}"
    elif isinstance(dest, DiskLocation) and dest.path.is_file():
        problem = "is a file"
    if problem:
        raise UsageError(f"{dest} {problem}. Nothing is overwritten, so choose another folder.")


def _remove_own_files(dest: Location) -> None:
    # The mark goes last.
    for name in sorted(filter(_OWN_FILES.fullmatch, dest.sizes()), key=UNFINISHED.__eq__):
        (dest / name).remove()


def _write_shards(
    inventory: Inventory, dest: Location, settings: PackSettings, listener: Listener
) -> dict[str, list[Shard]]:
    root, classes = inventory.source.root, inventory.classes
    numbers = {name: number for names in classes.values() for number, name in enumerate(names)}
    planned = [
        (split, f"{split}-{index:05d}.tar", runs)
        for split in classes
        for index, runs in enumerate(inventory.plan_shards(split, settings.shard_images))
    ]
    tasks = (
        (root, items, [numbers[item.label] for item in items], dest, name, settings.shorter_side)
        for _, name, runs in planned
        for items in [inventory.items_of(runs)]
    )
    shards: dict[str, list[Shard]] = {split: [] for split in classes}
    pays = inventory.total_bytes > _BYTES_WORTH_PROCESSES
    with on_all_cores(_pack_shard, tasks, pays) as results:
        for done, ((split, _, _), (shard, bad)) in enumerate(zip(planned, results, strict=True), 1):
            inventory.unreadable |= bad
            shards[split].append(shard)
            listener.activity("packing", done, len(planned))
    return shards


def _account_for_left_out(inventory: Inventory, skip_bad: bool) -> list[str]:
    unreadable, duplicates = inventory.unreadable, inventory.duplicates
    for name, original in list(duplicates.items()):
        if original in unreadable:
            unreadable[name] = unreadable[duplicates.pop(name)]
    if not skip_bad:
        refuse_unreadable(unreadable, "fsl pack", f" in {inventory.source.root}")
    return [
        f"Left out {len(names)} {kind}: {some(sorted(names))}."
        for kind, names in (("unreadable file(s)", unreadable), ("duplicate(s)", duplicates))
        if names
    ]

"""Pack a source into shards and a manifest."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, delayed

from fsl.data.images import UnreadableImageError, for_shard
from fsl.data.manifest import MANIFEST, Dataset, Manifest, Shard, SplitContents
from fsl.data.shards import Sample, write_shard
from fsl.data.sources import SPLITS, Source
from fsl.errors import UsageError, some
from fsl.listener import Listener
from fsl.records import Settings, digest
from fsl.storage import DiskLocation, Location

_RUN_LENGTH = 32
# Below this many bytes, starting processes costs more than it saves.
_BYTES_WORTH_PROCESSES = 16_000_000


class PackSettings(Settings):
    shorter_side: int = 256
    shard_images: int = 1024
    skip_bad: bool = False


class _File(NamedTuple):
    sha256: str
    label: int
    name: str


@dataclass
class Inventory:
    """The distinct files of a source, by split and class. No image has been decoded yet."""

    source: Source
    classes: dict[str, list[str]]
    files: dict[str, list[list[_File]]]
    duplicates: dict[str, str]
    unreadable: dict[str, str]
    total_bytes: int

    def fingerprint(self) -> str:
        """A hash of the readable images' bytes, classes and splits, and not of any file name."""
        return digest(
            {
                split: {
                    name: [file.sha256 for file in files if file.name not in self.unreadable]
                    for name, files in zip(self.classes[split], by_class, strict=True)
                }
                for split, by_class in self.files.items()
            }
        )


def take_inventory(source: Source) -> Inventory:
    """Hash every file, and drop the copies that would leak an answer into an episode."""
    classes = {split: sorted(members) for split, members in source.splits.items()}
    inventory = Inventory(source, classes, {}, {}, {}, 0)
    held_out: dict[str, str] = {}
    # Later splits come first, so that the copy which is kept is the held-out one.
    for split in reversed([split for split in SPLITS if split in classes]):
        inventory.files[split] = [
            _distinct_files(inventory, source.splits[split][name], label, held_out)
            for label, name in enumerate(classes[split])
        ]
        held_out |= {file.sha256: file.name for files in inventory.files[split] for file in files}
    return inventory


def _distinct_files(
    inventory: Inventory, names: list[str], label: int, held_out: dict[str, str]
) -> list[_File]:
    kept: dict[str, str] = {}
    for name in names:
        try:
            content = (inventory.source.root / name).read_bytes()
        except OSError as error:
            inventory.unreadable[name] = error.strerror or str(error)
            continue
        inventory.total_bytes += len(content)
        sha256 = hashlib.sha256(content).hexdigest()
        if original := held_out.get(sha256) or kept.get(sha256):
            inventory.duplicates[name] = original
        else:
            kept[sha256] = name
    return sorted(_File(sha256, label, name) for sha256, name in kept.items())


def _plan_shards(by_class: list[list[_File]], shard_images: int) -> Iterator[list[_File]]:
    """Deal each class out in runs: every class's first run, then every second run, and so on.

    A shard thus holds as many classes as it can, and the first shards are a fair sample.
    """
    generator = random.Random(0)
    runs = []
    for files in by_class:
        count = max(1, len(files) // _RUN_LENGTH)
        runs += [(turn, generator.random(), files[turn::count]) for turn in range(count)]
    shard: list[_File] = []
    for _, _, run in sorted(runs):
        if shard and len(shard) + len(run) > shard_images:
            yield shard
            shard = []
        shard += run
    if shard:
        yield shard


def _pack_shard(
    root: Path, files: list[_File], dest: Location, name: str, shorter_side: int
) -> tuple[Shard, dict[str, str]]:
    samples, unreadable = [], {}
    for file in files:
        try:
            extension, image = for_shard((root / file.name).read_bytes(), shorter_side)
            samples.append(Sample(file.label, file.name, extension, image))
        except UnreadableImageError as error:
            unreadable[file.name] = str(error)
    return write_shard(dest, name, samples), unreadable


def pack(
    inventory: Inventory,
    dest: Location,
    settings: PackSettings,
    listener: Listener,
) -> Dataset:
    """Write the shards, and last of all the manifest that makes them a data set."""
    if dest.sizes() or (isinstance(dest, DiskLocation) and dest.path.is_file()):
        raise UsageError(f"{dest} is not empty, and nothing is overwritten. Choose another folder.")
    planned = [
        (split, f"{split}-{index:05d}.tar", files)
        for split in inventory.classes
        for index, files in enumerate(_plan_shards(inventory.files[split], settings.shard_images))
    ]
    processes = -1 if inventory.total_bytes > _BYTES_WORTH_PROCESSES else 1
    results = Parallel(processes, return_as="generator", batch_size=1, idle_worker_timeout=2)(
        delayed(_pack_shard)(inventory.source.root, files, dest, name, settings.shorter_side)
        for _, name, files in planned
    )
    shards: dict[str, list[Shard]] = {split: [] for split in inventory.classes}
    try:
        for done, ((split, _, _), (shard, bad)) in enumerate(zip(planned, results, strict=True), 1):
            inventory.unreadable |= bad
            shards[split].append(shard)
            listener.activity("packing", done, len(planned))
        notes = _account_for_left_out(inventory, settings.skip_bad)
    except BaseException:
        results.close()
        for _, name, _ in planned:
            (dest / name).remove()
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
    for note in inventory.source.notes + notes:
        listener.note(note)
    return Dataset(dest, manifest)


def _account_for_left_out(inventory: Inventory, skip_bad: bool) -> list[str]:
    unreadable, duplicates = inventory.unreadable, inventory.duplicates
    for name, original in list(duplicates.items()):
        if original in unreadable:
            unreadable[name] = unreadable[duplicates.pop(name)]
    if unreadable and not skip_bad:
        listing = "".join(f"\n  {name}: {why}" for name, why in sorted(unreadable.items()))
        raise UsageError(
            f"Cannot read {len(unreadable)} image(s) in {inventory.source.root}:{listing}\n"
            "Mend or remove them, or leave them out with `fsl pack --skip-bad`."
        )
    return [
        f"Left out {len(names)} {kind}: {some(sorted(names))}."
        for kind, names in (("unreadable file(s)", unreadable), ("duplicate(s)", duplicates))
        if names
    ]

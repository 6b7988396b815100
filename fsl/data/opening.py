"""From what the user gives as data to a packed data set, packing it on first use."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from fsl.data import glyphs
from fsl.data.contents import read_contents
from fsl.data.inventory import Inventory
from fsl.data.leaks import TrainedOn, without_seen
from fsl.data.manifest import MANIFEST, Dataset, Split
from fsl.data.pack import UNFINISHED, PackSettings, pack, split_classes
from fsl.data.sources import scan
from fsl.data.sources.pictures import Source
from fsl.errors import DamagedError, UsageError
from fsl.home import home
from fsl.listener import Listener
from fsl.records import digest
from fsl.storage import DiskLocation, Location, locate

if TYPE_CHECKING:
    from fsl.data.sources.memory import InMemory

GLYPHS = "builtin:glyphs"

type Data = str | os.PathLike[str] | InMemory
"""A URI, a path, or the images themselves."""


def pack_source(
    source: Source, dest: Location, settings: PackSettings, listener: Listener
) -> Dataset:
    with _lock(dest):
        return pack(Inventory(source, listener), dest, settings, listener)


def _lock(dest: Location) -> FileLock:
    """Or a second pack would take the first one's shards for leftovers."""
    return FileLock(home() / f"locks/data-{digest(str(dest))[:20]}")


def open_data(
    data: Data, storage: Location, listener: Listener, for_training: bool = True
) -> Dataset:
    if not isinstance(data, str | os.PathLike):
        # It imports torch, which packing a folder does not wait for.
        from fsl.data.sources.memory import read_memory

        with tempfile.TemporaryDirectory() as folder:
            return _packed(read_memory(data, Path(folder)), storage, listener, for_training)
    if (uri := os.fspath(data)) == GLYPHS:
        return _cached(
            storage, digest(_glyphs_source(), 2), lambda dest: _pack_glyphs(dest, listener)
        )
    root = locate(uri)
    if dataset := Dataset.open(root):
        return dataset
    if (root / UNFINISHED).read_if_present():
        raise UsageError(f"Packing into {root} has not finished. Give `fsl pack` again.")
    if not isinstance(root, DiskLocation):
        raise UsageError(f"{root} has no {MANIFEST}. Fill it with `fsl pack FOLDER {root}`.")
    if any(root.path.glob("*-00000.tar")):
        raise UsageError(f"{root} has shards but no {MANIFEST}. Copy or pack the data again.")
    return _packed(scan(root.path), storage, listener, for_training)


def uri_of(data: Data | None, storage: Location, listener: Listener) -> str | None:
    """Images in memory are packed, so that workers can read them."""
    if data is None or isinstance(data, str | os.PathLike):
        return None if data is None else os.fspath(data)
    return str(open_data(data, storage, listener).root)


def _packed(source: Source, storage: Location, listener: Listener, for_training: bool) -> Dataset:
    inventory, settings = Inventory(source, listener), PackSettings(for_training=for_training)
    if not inventory.unreadable:
        # An evaluation may have packed classes that are too few to train on.
        split_classes(inventory, settings, [])
    dataset = _cached(
        storage, inventory.key(), lambda dest: pack(inventory, dest, settings, listener)
    )
    return replace(dataset, is_from_folder=True)


def unseen_split(
    dataset: Dataset, name: str, seen: TrainedOn, shot: int, storage: Location, listener: Listener
) -> Split:
    """To evaluate on. The test classes of a folder that gives no splits are all that are unseen."""
    is_whole_folder = name == "all" or (
        name == "test" and dataset.is_from_folder and dataset.manifest.splits_are_drawn
    )
    splits = [
        dataset.split(own) for own in (dataset.manifest.splits if is_whole_folder else [name])
    ]
    for split in splits:
        split.check_present()
    parts, notes = [(split, read_contents(split, storage)) for split in splits], list[str]()
    if len(parts) > 1:
        parts = [(replace(split, name="scoring"), contents) for split, contents in parts]
    unseen, _ = without_seen(parts, seen.forbidden_in(name), notes)
    listener.note_all(notes)
    if notes and unseen.usable_classes(shot) < 2:
        raise UsageError(
            f"{notes[0]}\nToo few are left. Give data with other classes. To score these all the "
            "same, as when they only share their names, give --include-trained."
        )
    return unseen


def base_classes(dataset: Dataset, scored: Split) -> Split | None:
    """The training split, if none of its classes is among those that are scored."""
    if "train" not in dataset.manifest.splits:
        return None
    train, present = dataset.split("train"), scored.class_sizes() > 0
    names = {name for name, is_present in zip(scored.classes, present, strict=True) if is_present}
    return train if names.isdisjoint(train.classes) else None


def open_format1(uri: str, storage: Location) -> Dataset | None:
    """What `uri` was packed into under format 1, whose splits were drawn by another rule."""
    if uri == GLYPHS:
        return Dataset.open(storage / f"data/{digest(_glyphs_source())[:20]}")
    if dataset := Dataset.open(root := locate(uri)):
        return dataset
    if not isinstance(root, DiskLocation):
        return None
    inventory = Inventory(scan(root.path), Listener())
    names = inventory.class_sizes().keys()
    for dataset in stored_packs(storage):
        manifest = dataset.manifest
        classes = {split: own.classes for split, own in manifest.splits.items()}
        is_alike = manifest.format_version == 1 and names == set[str]().union(*classes.values())
        if is_alike and inventory.fingerprint(classes, manifest.left_out) == manifest.fingerprint:
            return dataset
    return None


def stored_packs(storage: Location) -> Iterator[Dataset]:
    """Those that were made on first use."""
    for name in (storage / "data").folders():
        if dataset := _open_if_sound(storage / f"data/{name}"):
            yield dataset


def _open_if_sound(root: Location) -> Dataset | None:
    try:
        return Dataset.open(root)
    except DamagedError:
        return None


def _glyphs_source() -> str:
    return Path(glyphs.__file__).read_text(encoding="utf-8")


def _pack_glyphs(dest: Location, listener: Listener) -> Dataset:
    listener.activity("rendering glyphs")
    with tempfile.TemporaryDirectory() as folder:
        glyphs.render_glyphs(Path(folder))
        inventory = Inventory(scan(Path(folder)), Listener())
        return pack(inventory, dest, PackSettings(), Listener())


def _cached(storage: Location, key: str, make: Callable[[Location], Dataset]) -> Dataset:
    """The user does not know of this pack, so one that is damaged is made again."""
    dest = storage / f"data/{key[:20]}"
    with _lock(dest):
        if (dataset := _open_if_sound(dest)) and not dataset.damaged_shards():
            return dataset
        for leftover in sorted(dest.sizes(), key=MANIFEST.__ne__):
            (dest / leftover).remove()
        return make(dest)

"""From what the user gives as data to a packed data set, packing it on first use."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fsl.data import glyphs
from fsl.data.manifest import MANIFEST, Dataset
from fsl.data.pack import PackSettings, pack, take_inventory
from fsl.data.sources import scan
from fsl.errors import UsageError
from fsl.home import home
from fsl.listener import Listener
from fsl.records import digest
from fsl.storage import DiskLocation, Location, locate

GLYPHS = "builtin:glyphs"


def pack_source(
    source: Path, dest: Location, settings: PackSettings, listener: Listener
) -> Dataset:
    listener.activity("reading files")
    return pack(take_inventory(scan(source)), dest, settings, listener)


def open_data(uri: str, storage: Location, listener: Listener) -> Dataset:
    if uri == GLYPHS:
        return _glyphs(storage, listener)
    root = locate(uri)
    if dataset := Dataset.open(root):
        return dataset
    if not isinstance(root, DiskLocation):
        raise UsageError(f"{root} has no {MANIFEST}. Fill it with `fsl pack FOLDER {root}`.")
    if any(root.path.glob("*-00000.tar")):
        raise UsageError(f"{root} has shards but no {MANIFEST}. Copy or pack the data again.")
    listener.activity("reading files")
    inventory = take_inventory(scan(root.path))
    # With the unreadable files, or one that appeared later would go unreported.
    key = digest(inventory.fingerprint(), sorted(inventory.unreadable))
    return _cached(storage, key, lambda dest: pack(inventory, dest, PackSettings(), listener))


def _glyphs(storage: Location, listener: Listener) -> Dataset:
    def make(dest: Location) -> Dataset:
        listener.activity("rendering glyphs")
        with tempfile.TemporaryDirectory() as folder:
            glyphs.render_glyphs(Path(folder))
            return pack_source(Path(folder), dest, PackSettings(), Listener())

    return _cached(storage, digest(Path(glyphs.__file__).read_text(encoding="utf-8")), make)


def _cached(storage: Location, key: str, make: Callable[[Location], Dataset]) -> Dataset:
    dest = storage / f"data/{key[:20]}"
    with FileLock(home() / f"locks/data-{key[:20]}"):
        if dataset := Dataset.open(dest):
            return dataset
        for leftover in dest.sizes():
            (dest / leftover).remove()
        return make(dest)

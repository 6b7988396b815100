"""From what the user gives as data to a packed data set, packing it on first use."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from fsl.data import glyphs
from fsl.data.inventory import Inventory
from fsl.data.manifest import MANIFEST, Dataset
from fsl.data.pack import UNFINISHED, PackSettings, pack
from fsl.data.sources import scan
from fsl.data.sources.pictures import Source
from fsl.errors import UsageError
from fsl.home import home
from fsl.listener import Listener
from fsl.records import digest
from fsl.storage import DiskLocation, Location, locate

GLYPHS = "builtin:glyphs"


def pack_source(
    source: Source, dest: Location, settings: PackSettings, listener: Listener
) -> Dataset:
    with _lock(dest):
        return pack(Inventory(source, listener), dest, settings, listener)


def _lock(dest: Location) -> FileLock:
    """Or a second pack would take the first one's shards for leftovers."""
    return FileLock(home() / f"locks/data-{digest(str(dest))[:20]}")


def open_data(uri: str, storage: Location, listener: Listener) -> Dataset:
    if uri == GLYPHS:
        return _glyphs(storage, listener)
    root = locate(uri)
    if dataset := Dataset.open(root):
        return dataset
    if (root / UNFINISHED).read_if_present():
        raise UsageError(f"Packing into {root} has not finished. Give `fsl pack` again.")
    if not isinstance(root, DiskLocation):
        raise UsageError(f"{root} has no {MANIFEST}. Fill it with `fsl pack FOLDER {root}`.")
    if any(root.path.glob("*-00000.tar")):
        raise UsageError(f"{root} has shards but no {MANIFEST}. Copy or pack the data again.")
    inventory = Inventory(scan(root.path), listener)
    # With the unreadable files, or one that appeared later would go unreported.
    key = digest(inventory.fingerprint(), sorted(inventory.unreadable))
    return _cached(storage, key, lambda dest: pack(inventory, dest, PackSettings(), listener))


def _glyphs(storage: Location, listener: Listener) -> Dataset:
    def make(dest: Location) -> Dataset:
        listener.activity("rendering glyphs")
        with tempfile.TemporaryDirectory() as folder:
            glyphs.render_glyphs(Path(folder))
            inventory = Inventory(scan(Path(folder)), Listener())
            return pack(inventory, dest, PackSettings(), Listener())

    return _cached(storage, digest(Path(glyphs.__file__).read_text(encoding="utf-8")), make)


def _cached(storage: Location, key: str, make: Callable[[Location], Dataset]) -> Dataset:
    dest = storage / f"data/{key[:20]}"
    with _lock(dest):
        if dataset := Dataset.open(dest):
            return dataset
        for leftover in dest.sizes():
            (dest / leftover).remove()
        return make(dest)

"""The manifest of a packed data set: what makes a folder of tar files a data set."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fsl.errors import UsageError, some
from fsl.records import Record, Settings
from fsl.storage import Location

MANIFEST = "manifest.json"


class Shard(Settings):
    file: str
    bytes: int
    sha256: str
    class_counts: dict[int, int]
    hole_pixels: tuple[int, ...] = ()
    """In a shard of erased copies, the size of all holes of each rank."""

    @property
    def images(self) -> int:
        return sum(self.class_counts.values())


class SplitContents(Settings):
    classes: list[str]
    shards: list[Shard]


class Manifest(Record):
    fingerprint: str
    shorter_side: int
    splits: dict[str, SplitContents]
    left_out: dict[str, str]
    """Source file to the reason why it is in no shard."""


@dataclass(frozen=True)
class Split:
    """Some or all of the shards of one split, and where they are."""

    name: str
    root: Location
    classes: list[str]
    shards: list[Shard]
    erased: int = 0
    """How many erased copies of each image are to be read with it."""

    @property
    def images(self) -> int:
        return sum(shard.images for shard in self.shards)

    @property
    def checksums(self) -> list[str]:
        return [shard.sha256 for shard in self.shards]

    def class_sizes(self) -> NDArray[np.int64]:
        sizes = np.zeros(len(self.classes), np.int64)
        for shard in self.shards:
            sizes[list(shard.class_counts)] += list(shard.class_counts.values())
        return sizes

    def only(self, shards: list[Shard]) -> "Split":
        return replace(self, shards=shards)

    def sample(self, images: int, way: int, shot: int) -> "Split":
        """The first shards: enough for `images`, and for an episode."""
        for count in range(1, len(self.shards)):
            part = self.only(self.shards[:count])
            if part.images >= images and (part.class_sizes() > shot).sum() >= way:
                return part
        return self

    def check_episodes(self, way: int, shot: int) -> list[str]:
        """Refuse episodes that this split cannot supply. Returns a note on any class left out."""
        sizes = self.class_sizes()
        small = [f"{name} ({n})" for name, n in zip(self.classes, sizes, strict=True) if n <= shot]
        if len(sizes) - len(small) < way:
            raise UsageError(
                f"{way}-way {shot}-shot episodes need {way} classes of at least {shot + 1} images, "
                f"and the {self.name} split of {self.root} has {len(sizes) - len(small)}. "
                "Lower the way or the shot, or add images."
            )
        note = (
            f"Left out of {shot}-shot {self.name} episodes, for too few images: {some(small, 20)}."
        )
        return [note] if small else []

    def check_present(self) -> None:
        """Find missing and cut shards from a listing, without opening any."""
        sizes = self.root.sizes()
        for shard in self.shards:
            if shard.file not in sizes:
                raise self.damaged(shard, "it is missing")
            if sizes[shard.file] != shard.bytes:
                raise self.damaged(shard, f"it has {sizes[shard.file]} bytes, not {shard.bytes}")

    def damaged(self, shard: Shard, how: str) -> UsageError:
        remedy = "Erase again with --fresh" if shard.hole_pixels else "Copy or pack the data again"
        return UsageError(f"The shard {self.root / shard.file} is damaged: {how}. {remedy}.")


@dataclass(frozen=True)
class Dataset:
    root: Location
    manifest: Manifest

    @classmethod
    def open(cls, root: Location) -> "Dataset | None":
        """The data set at `root`, or None if nothing is packed there."""
        manifest = Manifest.load(root / MANIFEST)
        return cls(root, manifest) if manifest else None

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            present = ", ".join(self.manifest.splits)
            raise UsageError(f"{self.root} has no {name} split. It has: {present}.")
        contents = self.manifest.splits[name]
        return Split(name, self.root, contents.classes, contents.shards)

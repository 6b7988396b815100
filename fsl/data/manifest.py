"""The manifest of a packed data set: what makes a folder of tar files a data set."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fsl.data.depth import Ranges
from fsl.data.images import Framing, Preprocessing
from fsl.errors import UsageError, some
from fsl.records import Record, Settings, digest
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

    @property
    def checksum(self) -> str:
        """Of the samples that are read from it."""
        return self.sha256


class SelectedShard(Shard):
    """Some of a shard's samples, numbered among other classes."""

    labels: tuple[int, ...]
    """For each sample that is stored, or -1 if it is left out."""

    @property
    def checksum(self) -> str:
        return digest(self.sha256, self.labels)


class SplitContents(Settings):
    classes: list[str]
    shards: list[Shard]
    contents_sha256: str | None = None
    """Of the file that identifies its images."""


class Manifest(Record):
    fingerprint: str
    shorter_side: int
    splits: dict[str, SplitContents]
    left_out: dict[str, str]
    """Source file to the reason why it is in no shard."""
    ranges: Ranges = Preprocessing().ranges
    """By which images of over 8 bits were scaled."""
    splits_are_drawn: bool = False
    has_families: bool = False
    """Whether they were drawn so that the classes of one folder share a split."""


@dataclass(frozen=True)
class Split:
    """Some or all of the shards of one split, and where they are."""

    name: str
    root: Location
    classes: list[str]
    shards: list[Shard]
    erased: int = 0
    """How many erased copies of each image are to be read with it."""
    framing: Framing = "whole"
    ranges: Ranges = field(default_factory=dict)
    contents_sha256: str | None = None
    has_families: bool = False

    @property
    def images(self) -> int:
        return sum(shard.images for shard in self.shards)

    @property
    def checksums(self) -> list[str]:
        return [shard.checksum for shard in self.shards]

    def class_sizes(self) -> NDArray[np.int64]:
        sizes = np.zeros(len(self.classes), np.int64)
        for shard in self.shards:
            sizes[list(shard.class_counts)] += list(shard.class_counts.values())
        return sizes

    def usable_classes(self, shot: int) -> int:
        """How many have a query besides their support."""
        return int((self.class_sizes() > shot).sum())

    def only(self, shards: list[Shard]) -> "Split":
        return replace(self, shards=shards)

    def sample(self, images: int, way: int, shot: int) -> "Split":
        """The first shards: enough for `images`, and for an episode."""
        for count in range(1, len(self.shards)):
            part = self.only(self.shards[:count])
            if part.images >= images and part.usable_classes(shot) >= way:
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
        remedy = "Copy the data again, or pack it into a new folder"
        remedy = "Give the command again, which erases anew" if shard.hole_pixels else remedy
        return UsageError(f"The shard {self.root / shard.file} is damaged: {how}. {remedy}.")


@dataclass(frozen=True)
class Dataset:
    root: Location
    manifest: Manifest
    is_from_folder: bool = False
    """Whether it was packed on first use."""

    @classmethod
    def open(cls, root: Location) -> "Dataset | None":
        """The data set at `root`, or None if nothing is packed there."""
        manifest = Manifest.load(root / MANIFEST)
        return cls(root, manifest) if manifest else None

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def damaged_shards(self) -> list[Shard]:
        """It reads them all."""

        def is_sound(shard: Shard) -> bool:
            content = (self.root / shard.file).read_if_present() or b""
            return hashlib.sha256(content).hexdigest() == shard.sha256

        splits = self.manifest.splits.values()
        return [shard for split in splits for shard in split.shards if not is_sound(shard)]

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            present = ", ".join(self.manifest.splits)
            raise UsageError(f"{self.root} has no {name} split. It has: {present}.")
        return Split(
            name,
            self.root,
            **dict(self.manifest.splits[name]),
            ranges=self.manifest.ranges,
            has_families=self.manifest.has_families,
        )

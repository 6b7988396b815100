"""A split's erased copies, as webdataset shards in which each image carries its own."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsl.data.augment import to_images
from fsl.data.holes import hole_fields
from fsl.data.images import Framing, to_png
from fsl.data.manifest import Dataset, Shard, Split
from fsl.data.pool import pixels_of
from fsl.data.shards import Sample, read_shard, write_shard
from fsl.erasing import masks
from fsl.erasing.inpainters import Inpainter, Masks, Pixels, inpaint
from fsl.errors import DamagedError
from fsl.evaluation.sheets import Row, Sheet, Tile
from fsl.hardware import Hardware
from fsl.models.methods.base import Method
from fsl.records import Record
from fsl.storage import Location

_CPU_BATCH, _GPU_BATCH = 16, 128


class Erased(NamedTuple):
    activations: Tensor
    """[images, K, h, w]."""
    masks: Masks
    """[images, K, H, W]."""
    copies: Pixels
    """[images, K, H, W, 3]."""


class ErasedShard(Record):
    """Written after its shard, which it commits."""

    shard: Shard
    seconds: float
    cpu_seconds: float

    @classmethod
    def find(cls, folder: Location, source: Shard) -> "ErasedShard | None":
        return cls.load(folder / f"{source.file}.json")


@dataclass(frozen=True)
class Eraser:
    classifier: Method
    inpainter: Inpainter
    k: int
    threshold: float
    image_size: int
    hardware: Hardware
    framing: Framing = "whole"

    @torch.no_grad()
    def cut(self, pixels: Tensor) -> tuple[Tensor, Masks]:
        with self.hardware.autocast():
            features = self.classifier.backbone(to_images(pixels.to(self.hardware.device)))
        activations = masks.activations(self.classifier, features, self.k)
        holes = masks.holes(activations, self.image_size, self.threshold)
        return activations, holes.cpu().numpy()

    def erase(self, pixels: Tensor) -> Erased:
        activations, holes = self.cut(pixels)
        # Rank by rank, so that a network meets the same batches whatever K is.
        copies = [inpaint(self.inpainter, pixels.numpy(), rank) for rank in holes.swapaxes(0, 1)]
        return Erased(activations, holes, np.stack(copies, axis=1))

    def batches(self, samples: list[Sample]) -> Iterator[Tensor]:
        size = _GPU_BATCH if self.hardware.is_gpu else _CPU_BATCH
        for start in range(0, len(samples), size):
            yield pixels_of(samples[start : start + size], self.image_size, self.framing)

    def sample_holes(self, split: Split, images: int) -> list[tuple[Pixels, Masks]]:
        """Batches of each rank's holes, in up to that many images from all over one shard."""
        samples = read_shard(split, next(shard for shard in split.shards if shard.images))
        return [
            (pixels.numpy(), holes)
            for pixels in self.batches(samples[:: math.ceil(len(samples) / images)])
            for holes in self.cut(pixels)[1].swapaxes(0, 1)
        ]

    def shard(
        self, split: Split, source: Shard, dest: Location, progress: Callable[[int], None]
    ) -> ErasedShard:
        """Erase one shard into `dest`, unless that has been done. Reports the images so far."""
        if finished := ErasedShard.find(dest, source):
            return finished
        started, cpu_started = time.perf_counter(), time.process_time()
        originals, samples = read_shard(split, source), list[Sample]()
        hole_pixels = np.zeros(self.k, np.int64)
        for pixels in self.batches(originals):
            _, holes, copies = self.erase(pixels)
            hole_pixels += holes.sum((0, 2, 3))
            for image, *its in zip(pixels.numpy(), holes, copies, strict=True):
                label, file = originals[len(samples)].label, originals[len(samples)].file
                samples.append(Sample(label, file, "png", to_png(image), hole_fields(*its)))
            progress(len(samples))
        shard = write_shard(dest, source.file, samples)
        finished = ErasedShard(
            shard=shard.model_copy(update={"hole_pixels": tuple(hole_pixels.tolist())}),
            seconds=time.perf_counter() - started,
            cpu_seconds=time.process_time() - cpu_started,
        )
        finished.store(dest / f"{source.file}.json")
        return finished

    def sheet(self, samples: list[Sample], names: list[str]) -> Sheet:
        pixels = pixels_of(samples, self.image_size, self.framing)
        activations, holes, copies = self.erase(pixels)
        rows = []
        for sample, image, maps, its_holes, its_copies in zip(
            samples, pixels.numpy(), activations, holes, copies, strict=True
        ):
            heated = [Tile.of(image, heat) for heat in maps]
            blanked = [Tile.of(image * ~hole[..., None]) for hole in its_holes]
            rows += [
                Row(name=f"{names[sample.label]}: activation", tiles=[Tile.of(image), *heated]),
                Row(name="mask", tiles=[None, *blanked]),
                Row(name="copy", tiles=[None, *map(Tile.of, its_copies)]),
            ]
        return Sheet(columns=["image", *(f"rank {r + 1}" for r in range(self.k))], rows=rows)


def mend_erased(folder: Location) -> bool:
    """Whether all copies are there. A damaged shard loses its commit, and so is erased again."""
    try:
        dataset = Dataset.open(folder)
    except DamagedError:
        dataset = None
    damaged = dataset.damaged_shards() if dataset else []
    for shard in damaged:
        (folder / f"{shard.file}.json").remove()
    return dataset is not None and not damaged

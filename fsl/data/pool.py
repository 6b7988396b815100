"""Decoded images held in memory, where episodes can reach them by index."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.data.holes import Holes
from fsl.data.images import Framing, open_stored, to_square
from fsl.data.manifest import Split
from fsl.data.shards import Sample, read_shard
from fsl.hardware import Hardware

Transform = Callable[[Tensor], Tensor]
Transforms = Callable[[Tensor], Sequence[Tensor]]
"""Several at once, so that they can share work."""

# On a CPU, a batch whose activations stay in the cache.
_CPU_BATCH, _GPU_BATCH = 32, 512
_LARGEST_SIDE_FOR_FULL_BATCHES = 112


@dataclass(frozen=True)
class Pool:
    items: Tensor
    """[images, size, size, 3] uint8 pixels, or whatever a transform made of them."""
    labels: NDArray[np.int64]
    holes: Holes | None = None
    files: Sequence[str] = ()

    def take(self, indices: Tensor, device: torch.device) -> Tensor:
        indices = indices.to(self.items.device, non_blocking=True)
        return self.items.index_select(0, indices).to(device, non_blocking=True)

    def transformed(self, transform: Transform, hardware: Hardware) -> "Pool":
        blocks = _in_batches(lambda batch: [transform(batch)], self.items, hardware)
        (items,) = join(blocks, len(self.labels), hardware)
        return Pool(items, self.labels)


def load_pool(
    split: Split, image_size: int, hardware: Hardware, transform: Transform | None = None
) -> Pool:
    """All of `split`. With a transform, only one shard's pixels are in memory at a time."""
    transforms = (lambda pixels: [transform(pixels)]) if transform else None
    (pool,) = load_pools(split, image_size, hardware, transforms)
    return pool


def load_pools(
    split: Split, image_size: int, hardware: Hardware, transforms: Transforms | None
) -> list[Pool]:
    """A pool for each result of `transforms`, from one reading of the images."""
    labels, files = list[int](), list[str]()
    holes = Holes(split, image_size) if split.erased else None

    def blocks() -> Iterator[Sequence[Tensor]]:
        for shard in split.shards:
            if samples := read_shard(split, shard):
                for sample in samples:
                    labels.append(sample.label)
                    files.append(sample.file)
                    if holes:
                        holes.add(sample.extras)
                pixels = pixels_of(samples, image_size, split.framing)
                yield from _in_batches(transforms, pixels, hardware) if transforms else [[pixels]]

    joined = join(blocks(), split.images, hardware)
    return [Pool(items, np.array(labels, np.int64), holes, files) for items in joined]


def pixels_of(samples: list[Sample], image_size: int, framing: Framing) -> Tensor:
    """On this worker's threads, as Pillow decodes and resizes without the interpreter's lock."""
    pixels = np.empty((len(samples), image_size, image_size, 3), np.uint8)
    count = torch.get_num_threads()

    def decode(first: int) -> None:
        for position in range(first, len(samples), count):
            picture = open_stored(samples[position].image, 2 * image_size)
            pixels[position] = to_square(picture, image_size, framing)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(decode, range(count)))
    return torch.from_numpy(pixels)


def batch_size(hardware: Hardware, side: int) -> int:
    """For embedding images."""
    share = min(1, _LARGEST_SIDE_FOR_FULL_BATCHES / side) ** 2
    return max(1, round(share * (_GPU_BATCH if hardware.is_gpu else _CPU_BATCH)))


def _in_batches(
    transforms: Transforms, items: Tensor, hardware: Hardware
) -> Iterator[list[Tensor]]:
    size = batch_size(hardware, items.shape[1] if items.dtype == torch.uint8 else 1)
    for start in range(0, len(items), size):
        batch = items[start : start + size].to(hardware.device)
        count = len(batch)
        if hardware.is_gpu and count < size:
            # cuDNN spends longer on tuning for a new shape than on the spare rows.
            batch = torch.cat([batch, batch[:1].expand(size - count, *batch.shape[1:])])
        with torch.no_grad(), hardware.autocast():
            results = transforms(batch)
        yield [result[:count] for result in results]


def join(blocks: Iterator[Sequence[Tensor]], count: int, hardware: Hardware) -> list[Tensor]:
    """Like torch.cat of each of a block's tensors, but never holding the whole twice."""
    wholes, start = [torch.empty(0)], 0
    for parts in blocks:
        if start == 0:
            device = hardware.home_for(count * sum(part[0].nbytes for part in parts))
            wholes = [part.new_empty(count, *part.shape[1:], device=device) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start : start + len(part)] = part
        start += len(parts[0])
    return wholes

"""Erased copies, kept as what differs from their originals: a mask, and the pixels inside it."""

import io
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.data.manifest import Dataset, Split
from fsl.errors import UsageError
from fsl.storage import Location

_MASKS, _FILLS = "masks.npy", "fills.npy"


def hole_fields(masks: NDArray[np.bool_], copies: NDArray[np.uint8]) -> dict[str, bytes]:
    """A shard's fields for one image's [K, H, W] masks and [K, H, W, 3] copies."""
    arrays = {_MASKS: np.packbits(masks.reshape(len(masks), -1), axis=1), _FILLS: copies[masks]}
    fields = {}
    for name, array in arrays.items():
        stream = io.BytesIO()
        np.save(stream, array)
        fields[name] = stream.getvalue()
    return fields


def most_bytes_per_image(split: Split, image_size: int) -> float:
    """What `Holes` needs, in the shard whose holes are largest."""
    if not split.erased:
        return 0
    pixels = max(sum(s.hole_pixels[: split.erased]) / max(1, s.images) for s in split.shards)
    return 3 * pixels + split.erased * (_mask_bytes(image_size) + np.int64().nbytes)


def _mask_bytes(image_size: int) -> int:
    return math.ceil(image_size**2 / 8)


class Holes:
    """The first `split.erased` copies of each image of a split. Add its samples in order."""

    def __init__(self, split: Split, image_size: int) -> None:
        self.ranks, self._side, self._added = split.erased, image_size, 0
        pixels = sum(sum(shard.hole_pixels[: self.ranks]) for shard in split.shards)
        self._masks = np.empty((split.images * self.ranks, _mask_bytes(image_size)), np.uint8)
        self._fills = np.empty((pixels, 3), np.uint8)
        self._starts = np.zeros(len(self._masks) + 1, np.int64)

    @property
    def nbytes(self) -> int:
        return self._masks.nbytes + self._fills.nbytes + self._starts.nbytes

    def add(self, fields: Mapping[str, bytes]) -> None:
        masks, fills = (np.load(io.BytesIO(fields[name])) for name in (_MASKS, _FILLS))
        first, end = self._added, self._added + self.ranks
        self._masks[first:end] = masks[: self.ranks]
        start, ends = self._starts[first], np.bitwise_count(masks[: self.ranks]).sum(1).cumsum()
        self._starts[first + 1 : end + 1] = start + ends.astype(np.int64)
        self._fills[start : self._starts[end]] = fills[: ends[-1]]
        self._added = end

    def paint(
        self, originals: Tensor, images: NDArray[np.int64], ranks: NDArray[np.int64]
    ) -> Tensor:
        """The copies of those ranks, given the [n, H, W, 3] pixels of those images."""
        rows = images * self.ranks + ranks
        masks = np.unpackbits(self._masks[rows], axis=1, count=self._side**2).view(bool)
        fills = np.concatenate([self._fills[self._starts[r] : self._starts[r + 1]] for r in rows])
        inside, values = (
            torch.from_numpy(array).to(originals.device, non_blocking=True)
            for array in (masks.reshape(-1, self._side, self._side, 1), fills)
        )
        return originals.masked_scatter(inside, values)


def open_erased(folder: Location, ranks: int) -> Split:
    """An erase stage's output, to be read with that many copies of each image."""
    dataset = Dataset.open(folder)
    if dataset is None:
        raise UsageError(f"The erased copies in {folder} are gone. Give the command again.")
    return replace(dataset.split("train"), erased=ranks)

"""A table of small pictures, as data. Workers make them, and the driver draws them."""

import base64
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fsl.data.images import to_png
from fsl.data.manifest import Split
from fsl.data.shards import Sample, read_shard
from fsl.records import Record, Settings

SHEET = "sheet.json"
"""In a stage's output, for MLflow to show."""


def base64_png(pixels: NDArray[np.uint8]) -> str:
    return base64.b64encode(to_png(pixels)).decode()


class Tile(Settings):
    png: str
    """In base64."""
    heat: list[list[float]] | None
    """A coarse map from 0 to 1, to lay over the picture."""

    @classmethod
    def of(cls, pixels: NDArray[np.uint8], heat: Tensor | None = None) -> Self:
        return cls(png=base64_png(pixels), heat=None if heat is None else heat.tolist())


class Row(Settings):
    name: str
    tiles: list[Tile | None]


class Sheet(Record):
    columns: list[str]
    rows: list[Row]


def one_of_each_class(split: Split, most: int) -> list[Sample]:
    """From the first shard: whichever come first, and not those that look best."""
    shard = next(shard for shard in split.shards if shard.images)
    firsts: dict[int, Sample] = {}
    for sample in read_shard(split, shard):
        firsts.setdefault(sample.label, sample)
    return list(firsts.values())[:most]

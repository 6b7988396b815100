"""Seeded episodes, as indices into a pool."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ABSENT = -100
"""The label of a query that a small class could not supply. Cross-entropy ignores it."""

_MOST_KEYS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class EpisodeShape:
    way: int
    shot: int
    queries: int
    """For each class."""

    @property
    def images(self) -> int:
        return self.way * (self.shot + self.queries)


class Episodes(NamedTuple):
    """B episodes of N classes, M shots and Q queries a class. Both axes run class by class."""

    support: Tensor
    """[B, N·M] indices."""
    support_labels: Tensor
    """[B, N·M], from 0 to N - 1."""
    queries: Tensor
    """[B, N·Q] indices."""
    query_labels: Tensor
    """[B, N·Q], from 0 to N - 1, or ABSENT."""
    classes: Tensor
    """[B, N], the split's class in each slot."""

    def base_labels(self) -> Tensor:
        """[B, N·Q], each query's class in the split, or ABSENT."""
        labels = self.query_labels
        return torch.where(labels < 0, labels, self.classes.gather(1, labels.clamp(0)))

    def to(self, device: torch.device) -> "Episodes":
        return Episodes(*(field.to(device, non_blocking=True) for field in self))

    def rows(self, rows: slice) -> "Episodes":
        return Episodes(*(field[rows] for field in self))

    def filling(self, slots: int) -> "Episodes":
        """For a head of at least that many classes. The spare slots repeat the first ones."""
        way, images = self.classes.shape[1], self.support.shape[1]
        if slots <= way:
            return self
        shot = images // way
        places = torch.arange(slots * shot, device=self.support.device)
        return self._replace(
            support=self.support[:, places % images],
            support_labels=(places // shot).expand(len(self.support), -1),
            classes=self.classes[:, places[:slots] % way],
        )


@dataclass(frozen=True)
class Draw:
    """The images that were drawn for B episodes, before any is made a support or a query."""

    images: NDArray[np.int64]
    """[B, N, M + Q]. A class that has too few repeats its images."""
    distinct: NDArray[np.int64]
    """[B, N], how many of each class's images differ."""
    classes: NDArray[np.int64]

    def rows(self, rows: slice) -> "Draw":
        return Draw(self.images[rows], self.distinct[rows], self.classes[rows])

    def renumbered(self) -> "Draw":
        """The same draw, as indices into `images.flatten()`."""
        positions = np.arange(self.images.size).reshape(self.images.shape)
        return Draw(positions, self.distinct, self.classes)

    def episodes(self, shot: int, rotations: int = 1) -> Episodes:
        """Give out the roles. Each rotation passes them on by one image, for another episode."""
        count, way, size = self.images.shape
        distinct = self.distinct[:, None, :, None]
        order = (np.arange(size) + np.arange(rotations)[:, None, None]) % distinct
        images = np.take_along_axis(self.images[:, None], order, axis=-1)
        labels = np.where(np.arange(size) < distinct, np.arange(way)[:, None], ABSENT)
        labels = np.broadcast_to(labels, images.shape)
        classes = np.broadcast_to(self.classes[:, None], (count, rotations, way))
        fields = images[..., :shot], labels[..., :shot], images[..., shot:], labels[..., shot:]
        return Episodes(
            *(torch.from_numpy(f.copy()).flatten(0, 1).flatten(1) for f in (*fields, classes))
        )


class Sampler:
    """Draws classes, equally or by weight, and then images of each, without replacement.

    A class takes part if it can supply the support and one query.
    """

    def __init__(
        self,
        labels: NDArray[np.int64],
        shape: EpisodeShape,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.shape = shape
        self._by_class = np.argsort(labels, kind="stable")
        self._sizes = np.bincount(labels)
        self._starts = self._sizes.cumsum() - self._sizes
        self._eligible = np.flatnonzero(self._sizes > shape.shot)
        self._weights = 1.0 if weights is None else weights[self._eligible]

    def draw(self, generator: np.random.Generator, count: int) -> Draw:
        at_once = max(1, _MOST_KEYS_AT_ONCE // len(self._eligible))
        counts = [min(at_once, count - start) for start in range(0, count, at_once)]
        classes = np.concatenate([self._classes(generator, part) for part in counts])
        size = self.shape.shot + self.shape.queries
        sizes = self._sizes[classes]
        distinct = np.minimum(sizes, size)
        # Pick i is a rank among the images left after the picks before it. Going backwards turns
        # ranks into positions, at a cost that does not depend on the size of the class.
        picks = generator.integers(np.maximum(sizes[..., None] - np.arange(size), 1))
        for i in reversed(range(size - 1)):
            picks[..., i + 1 :] += picks[..., i + 1 :] >= picks[..., i, None]
        picks = np.take_along_axis(picks, np.arange(size) % distinct[..., None], axis=-1)
        return Draw(self._by_class[self._starts[classes][..., None] + picks], distinct, classes)

    def _classes(self, generator: np.random.Generator, count: int) -> NDArray[np.int64]:
        # The first arrivals in a race of exponential clocks are a weighted sample.
        arrivals = generator.standard_exponential((count, len(self._eligible))) / self._weights
        first = np.argpartition(arrivals, self.shape.way - 1, axis=1)[:, : self.shape.way]
        # Shuffled, so that a head which is tied to its slots learns nothing from them.
        classes: NDArray[np.int64] = self._eligible[generator.permuted(first, axis=1)]
        return classes

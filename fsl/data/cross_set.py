"""Cross-set augmentation (Li, Wang and Hu 2021): erased copies of the support join the queries."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.data.episodes import Episodes, EpisodeShape


class Joined(NamedTuple):
    episodes: Episodes
    """The copies are numbered after the images, in the order below."""
    sources: NDArray[np.int64]
    """The image that each copy is made from."""
    turns: NDArray[np.int64]
    """Which of its source's copies it is."""


@dataclass(frozen=True)
class Copies:
    count: int
    """For each support image."""
    ranks: int
    """They are drawn, without replacement, from this many first ranks."""
    same_set: bool = False
    """The paper's ablation: as many copies, but of queries."""
    has_holes: bool = True
    """Without them, a copy differs from its source only by its draw of the augmentation."""

    def per_episode(self, shape: EpisodeShape, rotated: bool) -> int:
        """When roles rotate every image is a source in its turn, and is embedded only once."""
        return self.count * (shape.images if rotated else shape.way * shape.shot)

    def draw_ranks(self, generator: np.random.Generator, images: int) -> NDArray[np.int64]:
        """[images, count]."""
        return generator.random((images, self.ranks)).argsort(1)[:, : self.count]

    def join(self, episodes: Episodes, images: int, rotated: bool) -> Joined:
        """Add the copies to the queries of episodes that index `images` images."""

        def by_class(values: Tensor) -> Tensor:
            return values.view(*episodes.classes.shape, -1)

        support, support_labels, queries, query_labels = map(by_class, episodes[:4])
        slots = torch.arange(support.shape[-1] * self.count)
        if self.same_set:
            picks = slots % queries.shape[-1]
            sources, labels = queries[..., picks], query_labels[..., picks]
            turns = slots // queries.shape[-1] % self.count
        else:
            sources, labels = (part[..., slots // self.count] for part in (support, support_labels))
            turns = slots % self.count
        if rotated:
            numbers = sources * self.count + turns
            made = np.divmod(np.arange(images * self.count), self.count)
        else:
            numbers = torch.arange(sources.numel()).view(sources.shape)
            made = sources.flatten().numpy(), turns.expand_as(sources).flatten().numpy()
        joined = episodes._replace(
            queries=torch.cat([queries, images + numbers], dim=-1).flatten(1),
            query_labels=torch.cat([query_labels, labels], dim=-1).flatten(1),
        )
        return Joined(joined, *made)

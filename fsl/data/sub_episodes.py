"""Many small episodes from the images of one wide one, which pass the backbone only once."""

from dataclasses import dataclass

import numpy as np
import torch

from fsl.data.episodes import ABSENT, Draw, Episodes, EpisodeShape


@dataclass(frozen=True)
class SubEpisodes:
    count: int
    """From each wide episode."""
    shape: EpisodeShape
    mixed_shots: bool = False
    """Each has from one shot to `shape.shot`. The support that it does not use is ABSENT."""

    def draw(self, wide: Draw, generators: list[np.random.Generator]) -> Episodes:
        """With a generator for each wide episode, so that its worker does not matter."""
        size = self.shape.shot + self.shape.queries
        parts, shots = [], []
        for images, distinct, classes, generator in zip(
            wide.images, wide.distinct, wide.classes, generators, strict=True
        ):
            slots = generator.random((self.count, len(classes))).argsort(1)[:, : self.shape.way]
            # The repeats with which a small class was filled sort last.
            is_repeat = np.arange(images.shape[1]) >= distinct[slots][..., None]
            picks = (generator.random(is_repeat.shape) + is_repeat).argsort(-1)[..., :size]
            chosen = np.take_along_axis(images[slots], picks, axis=-1)
            parts.append((chosen, np.minimum(distinct[slots], size), classes[slots]))
            # Evenly on a logarithmic scale, as the first shots differ most.
            shots.append((self.shape.shot + 1) ** generator.random(self.count))
        episodes = Draw(*map(np.concatenate, zip(*parts, strict=True))).episodes(self.shape.shot)
        if not self.mixed_shots:
            return episodes
        places = np.tile(np.arange(1, self.shape.shot + 1), self.shape.way)
        unused = torch.from_numpy(places > np.concatenate(shots)[:, None])
        return episodes._replace(support_labels=episodes.support_labels.masked_fill(unused, ABSENT))

"""Embed each image once, then score any number of episodes by index."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from fsl.data.augment import to_images
from fsl.data.episodes import ABSENT, Episodes, EpisodeShape, Sampler
from fsl.data.manifest import Split
from fsl.data.pool import Pool, Transforms, load_pools
from fsl.distributed import ProcessGroup
from fsl.evaluation import intervals
from fsl.hardware import Hardware
from fsl.limits import MOST_SCORED_IMAGES, Count, EpisodeCount, Way
from fsl.models.methods.base import HeadOn, Method
from fsl.records import Settings
from fsl.reports import Score

# Feature values scored at once. On a CPU, few enough to stay in the cache.
_CPU_VALUES, _GPU_VALUES = 1_000_000, 256_000_000
# Of the Dirichlet distribution.
_CONCENTRATION = 2.0


class Protocol(Settings):
    """Which episodes. The same protocol on the same shards gives the same ones to every model."""

    way: Way
    shot: Count
    queries: Count
    episodes: EpisodeCount
    seed: int = 0

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (images := self.episodes * self.shape.images) > MOST_SCORED_IMAGES:
            raise ValueError(
                f"{self.episodes:,} such episodes hold {images:,} images, and the limit is "
                f"{MOST_SCORED_IMAGES:,}. Lower the episodes or the queries"
            )
        return self

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.way, self.shot, self.queries)


@dataclass(frozen=True)
class Answers:
    episodes: Episodes
    slots: Tensor
    """[episodes, queries], as predicted."""

    @property
    def right(self) -> NDArray[np.bool_]:
        return (self.slots == self.episodes.query_labels).numpy()

    def score(self) -> Score:
        return intervals.accuracy(self.episodes, self.right)

    def gain_over(self, other: "Answers") -> Score:
        """The paired difference from another model's answers to the same episodes."""
        return intervals.mean_of(self.episodes, self.right.astype(np.float32) - other.right)

    def flat(self) -> list[NDArray[np.int64]]:
        """Each query's episode, image, true class and predicted class."""
        episodes = self.episodes
        rows, columns = (episodes.query_labels != ABSENT).nonzero().unbind(1)
        truths, predictions = (
            episodes.classes[rows, slots[rows, columns]]
            for slots in (episodes.query_labels, self.slots)
        )
        return [t.numpy() for t in (rows, episodes.queries[rows, columns], truths, predictions)]


def evaluate(
    model: Method, split: Split, protocol: Protocol, hardware: Hardware, group: ProcessGroup
) -> Answers:
    return answer(model, embed_split(model, split, hardware), protocol, hardware, group)


def evaluate_both(
    model: Method,
    head: HeadOn,
    split: Split,
    protocol: Protocol,
    hardware: Hardware,
    group: ProcessGroup,
) -> list[Answers]:
    pairs = zip((model, head), embed_for_both(model, head, split, hardware), strict=True)
    return [answer(each, features, protocol, hardware, group) for each, features in pairs]


def embed_split(model: Method, split: Split, hardware: Hardware) -> Pool:
    (features,) = _embedded(model, lambda images: [model.embed(images)], split, hardware)
    return features


def embed_for_both(model: Method, head: HeadOn, split: Split, hardware: Hardware) -> list[Pool]:
    """`embed_split` of a model and of another head on it, with one pass through their backbone."""

    def embed(images: Tensor) -> list[Tensor]:
        maps = head.encode(images)
        own = model.project(maps) if model.reads_maps else model.embed(images)
        return [own, head.project(maps)]

    head.to(hardware.device).eval()
    return _embedded(model, embed, split, hardware)


def _embedded(model: Method, embed: Transforms, split: Split, hardware: Hardware) -> list[Pool]:
    model.to(hardware.device).eval()
    size, framing = model.dimensions.image_size, model.dimensions.preprocessing.framing
    split = replace(split, framing=framing)
    return load_pools(split, size, hardware, lambda pixels: embed(to_images(pixels)))


def episodes_of(labels: NDArray[np.int64], protocol: Protocol) -> Episodes:
    generator = np.random.default_rng(protocol.seed)
    return (
        Sampler(labels, protocol.shape).draw(generator, protocol.episodes).episodes(protocol.shot)
    )


def unbalanced_episodes(labels: NDArray[np.int64], protocol: Protocol) -> Episodes:
    """As many queries, in class shares that are drawn for each episode (Veilleux et al. 2021)."""
    generator, count = np.random.default_rng([protocol.seed, 1]), protocol.episodes
    shares = generator.dirichlet(np.full(protocol.way, _CONCENTRATION), count)
    sizes = generator.multinomial(protocol.way * protocol.queries, shares)
    full = episodes_of(labels, protocol.model_copy(update={"queries": sizes.max()}))
    is_kept = torch.from_numpy(np.arange(sizes.max()) < sizes[..., None]).flatten(1)
    queries, query_labels = (field[is_kept].view(count, -1) for field in full[2:4])
    return full._replace(queries=queries, query_labels=query_labels)


@torch.no_grad()
def answer(
    model: Method,
    features: Pool,
    protocol: Protocol,
    hardware: Hardware,
    group: ProcessGroup,
    draw: Callable[[NDArray[np.int64], Protocol], Episodes] = episodes_of,
) -> Answers:
    """The workers share the episodes, and each has embedded all the images for itself.

    They exchange only their answers: a split's features would be pickled through every device.
    """
    everyones = draw(features.labels, protocol)
    episodes = everyones.rows(group.share(protocol.episodes)).to(hardware.device)
    values = _GPU_VALUES if hardware.is_gpu else _CPU_VALUES
    per_episode = protocol.shape.images * features.items[0].numel() * model.widening
    at_once = max(1, values // per_episode)
    predictions = torch.empty_like(episodes.query_labels)
    with hardware.autocast():
        for start in range(0, len(predictions), at_once):
            rows = slice(start, start + at_once)
            logits = model.logits(features.items, episodes.rows(rows).filling(model.fewest_classes))
            predictions[rows] = logits[..., : protocol.way].argmax(-1)
    slots = np.concatenate(group.all_gather(predictions.cpu().numpy()))
    return Answers(everyones, torch.from_numpy(slots))

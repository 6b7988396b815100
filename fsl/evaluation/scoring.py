"""Embed each image once, then score any number of episodes by index."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor

from fsl.data.augment import to_images
from fsl.data.episodes import ABSENT, Episodes, EpisodeShape, Sampler
from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.hardware import Hardware
from fsl.models.methods.base import Method
from fsl.records import Settings
from fsl.team import Team

# Feature values scored at once. On a CPU, few enough to stay in the cache.
_CPU_VALUES, _GPU_VALUES = 1_000_000, 16_000_000


class Protocol(Settings):
    """Which episodes. The same protocol on the same shards gives the same ones to every model."""

    way: int = Field(ge=2)
    shot: PositiveInt
    queries: PositiveInt
    episodes: int = Field(ge=2)
    seed: int = 0

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.way, self.shot, self.queries)


def share_of(split: Split, team: Team) -> Split:
    return split.only(split.shards[team.share(len(split.shards))])


def evaluate(
    model: Method, split: Split, protocol: Protocol, hardware: Hardware, team: Team
) -> NDArray[np.float64]:
    """Each episode's accuracy."""
    features = embed_split(model, share_of(split, team), hardware)
    return score_features(model, features, protocol, hardware, team)


def embed_split(model: Method, split: Split, hardware: Hardware) -> Pool:
    model.to(hardware.device).eval()
    size = model.dimensions.image_size
    return load_pool(split, size, hardware, lambda pixels: model.embed(to_images(pixels)))


def score_features(
    model: Method, share: Pool, protocol: Protocol, hardware: Hardware, team: Team
) -> NDArray[np.float64]:
    """Each episode's accuracy, given this worker's share of the embedded images."""
    own = answer(model, _gather(share, team), protocol, hardware, team).accuracies()
    return np.concatenate(team.gather(own))


@dataclass(frozen=True)
class Answers:
    episodes: Episodes
    slots: Tensor
    """[episodes, queries], as predicted."""

    def accuracies(self) -> NDArray[np.float64]:
        labels = self.episodes.query_labels
        return ((self.slots == labels).sum(1).double() / (labels != ABSENT).sum(1)).numpy()

    def flat(self) -> list[NDArray[np.int64]]:
        """Each query's episode, image, true class and predicted class."""
        episodes = self.episodes
        rows, columns = (episodes.query_labels != ABSENT).nonzero().unbind(1)
        truths, predictions = (
            episodes.classes[rows, slots[rows, columns]]
            for slots in (episodes.query_labels, self.slots)
        )
        return [t.numpy() for t in (rows, episodes.queries[rows, columns], truths, predictions)]


@torch.no_grad()
def answer(
    model: Method, features: Pool, protocol: Protocol, hardware: Hardware, team: Team
) -> Answers:
    """This worker's share of the episodes, given all embedded images."""
    draw = Sampler(features.labels, protocol.shape).draw(
        np.random.default_rng(protocol.seed), protocol.episodes
    )
    own = draw.rows(team.share(protocol.episodes)).episodes(protocol.shot)
    episodes, values = own.to(hardware.device), _GPU_VALUES if hardware.is_gpu else _CPU_VALUES
    per_episode = protocol.shape.images * features.items[0].numel() * model.widening
    at_once = max(1, values // per_episode)
    predictions = torch.empty_like(episodes.query_labels)
    with hardware.autocast():
        for start in range(0, len(predictions), at_once):
            rows = slice(start, start + at_once)
            predictions[rows] = model.logits(features.items, episodes.rows(rows)).argmax(-1)
    return Answers(own, predictions.cpu())


def _gather(share: Pool, team: Team) -> Pool:
    if team.size == 1:
        return share
    parts = team.gather(Pool(share.items.cpu(), share.labels))
    items = torch.cat([part.items for part in parts if len(part.labels)])
    return Pool(items.to(share.items.device), np.concatenate([part.labels for part in parts]))

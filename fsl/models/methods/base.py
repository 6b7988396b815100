"""The interface of every method. B episodes, N classes, S support images, Q queries."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.episodes import Episodes
from fsl.errors import UsageError, suggest
from fsl.models.backbones import BACKBONES, Backbone
from fsl.records import Settings


class BackboneSettings(Settings):
    backbone: str = "conv4"
    width: int = Field(64, ge=2)
    """Channels in the backbone's first layer."""

    @field_validator("backbone")
    @classmethod
    def _exists(cls, name: str) -> str:
        if name not in BACKBONES:
            raise ValueError(f"there is no backbone {name}. {suggest(name, BACKBONES)}")
        return name


class MethodSettings(BackboneSettings):
    tied_to_way: ClassVar[bool] = False
    """Whether the head works only for the number of classes that it was built for."""

    method: str


class Dimensions(Settings):
    """What a model takes from the task and the data."""

    image_size: int
    way: int
    base_classes: int


class Method(nn.Module, ABC):
    """A few-shot classifier. It draws no random numbers, so a step is a function of its batch."""

    def __init__(self, settings: MethodSettings, dimensions: Dimensions) -> None:
        super().__init__()
        self.settings, self.dimensions = settings, dimensions
        self.backbone = Backbone(settings.backbone, settings.width, dimensions.image_size)

    def embed(self, images: Tensor) -> Tensor:
        """[images, 3, H, W] to [images, ...], with no knowledge of episodes."""
        return self.project(self.backbone(images))

    @abstractmethod
    def project(self, maps: Tensor) -> Tensor:
        """The part of `embed` after the backbone. A frozen backbone's maps enter here."""

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        """The task, from [B, S, ...] features and their [B, S] labels. Here, the class means."""
        members = labels[:, None] == torch.arange(way, device=labels.device)[:, None]
        with full_precision(support):
            shares = members.to(support.dtype) / members.sum(-1, keepdim=True)
            return (shares @ support.flatten(2)).view(len(support), way, *support.shape[2:])

    @abstractmethod
    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        """[B, Q, N] logits for [B, Q, ...] features, each query on its own."""

    def loss(self, task: Tensor, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        """The only place that sees the queries' labels: in the episode, and among base classes."""
        return functional.cross_entropy(self.score(task, queries).flatten(0, 1), labels.flatten())

    def forward(self, features: Tensor, episodes: Episodes) -> Tensor:
        """The loss of episodes that index `features`."""
        task, queries = self._task_and_queries(features, episodes)
        labels = episodes.query_labels
        base_labels = torch.where(labels < 0, labels, episodes.classes.gather(1, labels.clamp(0)))
        return self.loss(task, queries, labels, base_labels)

    def logits(self, features: Tensor, episodes: Episodes) -> Tensor:
        return self.score(*self._task_and_queries(features, episodes))

    def _task_and_queries(self, features: Tensor, episodes: Episodes) -> tuple[Tensor, Tensor]:
        def take(indices: Tensor) -> Tensor:
            taken = features.index_select(0, indices.flatten().to(features.device))
            return taken.to(indices.device).view(*indices.shape, *features.shape[1:])

        way = episodes.classes.shape[1]
        task = self.adapt(take(episodes.support), episodes.support_labels, way)
        return task, take(episodes.queries)

    def check_way(self, way: int) -> None:
        built = self.dimensions.way
        if self.settings.tied_to_way and way != built:
            raise UsageError(
                f"This {self.settings.method} head is tied to {built} classes. Score it "
                f"{built}-way, or train one with way={way}."
            )

    def rate_factors(self) -> dict[str, float]:
        """Submodules that learn at a multiple of the stage's rate."""
        return {}


def full_precision(like: Tensor) -> torch.autocast:
    """bfloat16 has three digits: too few to rank similarities that are close."""
    return torch.autocast(like.device.type, enabled=False)


def widen(values: Tensor) -> Tensor:
    """At least float32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))

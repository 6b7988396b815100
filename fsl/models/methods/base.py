"""The interface of every method. B episodes, N classes, S support images, Q queries."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.episodes import ABSENT, Episodes
from fsl.data.images import Preprocessing
from fsl.errors import UsageError
from fsl.limits import Width
from fsl.models.backbones import Backbone, check_exists
from fsl.models.means import class_means
from fsl.models.precision import full_precision, widen
from fsl.records import Settings

_MOST_COSTLY_CLASSES = 32


class BackboneSettings(Settings):
    backbone: str = "conv4"
    width: Annotated[Width, Field(ge=2)] = 64
    """Channels in the backbone's first layer."""

    @field_validator("backbone")
    @classmethod
    def _exists(cls, name: str) -> str:
        check_exists(name)
        return name


class MethodSettings(BackboneSettings):
    method: str
    mirror: bool = False
    """Outside training, average each image's feature map with that of its mirror image."""
    global_weight: float = Field(0.0, ge=0)
    """Of the loss that classifies each position of a query among all base classes."""

    implied_by_format1: ClassVar[dict[str, object]] = {}
    """Later settings of the head whose defaults are not what format 1 did, with what it did."""

    @property
    def tied_to_way(self) -> bool:
        """Whether the head works only for the number of classes that it was built for."""
        return False

    @property
    def classifies(self) -> bool:
        """Whether it trains a linear classifier of the base classes, which erasing needs."""
        return self.global_weight > 0


class Dimensions(Settings):
    """What a model takes from the task and the data."""

    image_size: int
    way: int
    base_classes: int
    preprocessing: Preprocessing = Preprocessing()
    as_published: bool = False
    """For timm's networks: with their publisher's activation and pooling, which format 1 lacked."""

    @property
    def is_untrained(self) -> bool:
        """Whether it is a pretrained backbone as it came, under no head that fsl has trained."""
        return not self.base_classes


class Method(nn.Module, ABC):
    """A few-shot classifier. It draws no random numbers, so a step is a function of its batch."""

    settings: MethodSettings
    is_costly = False
    """Whether each further class costs so much that prediction among many needs a shortlist."""
    keeps_images = False
    """Whether its features are the images, which it passes through the backbone itself."""
    keeps_examples = False
    """Whether it reads each support image, and not their mean. They then come class by class, with
    each class filled to the same length by ABSENT ones."""
    has_global_loss = False
    """Whether its own `loss` trains `linear`. Otherwise that learns from the backbone's maps."""
    widening = 1
    """About how many times more memory a query takes while it is scored than its features do."""

    def __init__(self, settings: MethodSettings, dimensions: Dimensions) -> None:
        super().__init__()
        self.settings, self.dimensions = settings, dimensions
        self.backbone = Backbone(
            settings.backbone, settings.width, dimensions.image_size, dimensions.as_published
        )
        self.linear: nn.Linear | None = None
        """The classifier over base classes, if the method trains one."""
        if settings.classifies:
            self.linear = nn.Linear(self.backbone.map_shape[0], dimensions.base_classes)

    @property
    def map_shape(self) -> torch.Size:
        """Of what `encode` makes of an image."""
        return self.backbone.map_shape

    @property
    def encoding(self) -> tuple[object, ...]:
        """What decides the result of `encode`, besides the backbone."""
        return (self.settings.mirror,)

    @property
    def reads_maps(self) -> bool:
        """Whether its features are `project` of the backbone's maps of whole images."""
        return (type(self).embed, type(self).encode) == (Method.embed, Method.encode)

    @property
    def fewest_classes(self) -> int:
        """Fewer than these are made up with repeats."""
        return self.dimensions.way if self.settings.tied_to_way else 2

    @property
    def most_classes(self) -> int | None:
        """In prediction. Of more than these, the head sees only a shortlist."""
        if self.settings.tied_to_way:
            return self.dimensions.way
        return max(_MOST_COSTLY_CLASSES, self.dimensions.way) if self.is_costly else None

    def embed(self, images: Tensor) -> Tensor:
        """[images, 3, H, W] to [images, ...], with no knowledge of episodes."""
        return self.project(self.encode(images))

    def encode(self, images: Tensor) -> Tensor:
        """The backbone's part of `embed`, which gives [images, C, h, w] maps."""
        maps: Tensor = self.backbone(images)
        if self.settings.mirror and not self.backbone.training:
            maps = (maps + self.backbone(images.flip(3)).flip(3)) / 2
        return maps

    @abstractmethod
    def project(self, maps: Tensor) -> Tensor:
        """The part of `embed` after the backbone. A frozen backbone's maps enter here."""

    def at_built_size(self, maps: Tensor) -> Tensor:
        """For a head with a weight for each position, as a stage may train on smaller images."""
        if maps.shape[2:] == self.map_shape[1:]:
            return maps
        resized: Tensor = functional.interpolate(maps, self.map_shape[1:], mode="bilinear")
        return resized

    def vectors(self, features: Tensor) -> Tensor:
        """[images, D], for measuring how classes spread."""
        return features.flatten(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Any:
        """The task, from [B, S, ...] features and their [B, S] labels. Here, the class means."""
        return class_means(support, labels, way)

    @abstractmethod
    def score(self, task: Any, queries: Tensor) -> Tensor:
        """[B, Q, N] logits for [B, Q, ...] features, each query on its own."""

    def loss(self, task: Any, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        """The only place that sees the queries' labels: in the episode, and among base classes."""
        return functional.cross_entropy(self.score(task, queries).flatten(0, 1), labels.flatten())

    def forward(self, features: Tensor, episodes: Episodes) -> Tensor:
        """The loss of episodes that index `features`."""
        task, queries = self._task_and_queries(features, episodes)
        return self.loss(task, queries, episodes.query_labels, episodes.base_labels())

    def training_loss(self, maps: Tensor, episodes: Episodes) -> Tensor:
        """The same from the backbone's maps, with the global loss."""
        loss: Tensor = self(self.project(maps), episodes)
        if self.linear is None or self.has_global_loss:
            return loss
        # Each image once, in however many episodes it is a query.
        labels = episodes.queries.new_full(maps.shape[:1], ABSENT).scatter_reduce(
            0, episodes.queries.flatten(), episodes.base_labels().flatten(), "amax"
        )
        with full_precision(maps):
            logits = self.linear(positions(maps)).mT
            return loss + self.settings.global_weight * dense_loss(logits[None], labels[None])

    def logits(self, features: Tensor, episodes: Episodes) -> Tensor:
        return self.score(*self._task_and_queries(features, episodes))

    def _task_and_queries(self, features: Tensor, episodes: Episodes) -> tuple[Any, Tensor]:
        def take(indices: Tensor) -> Tensor:
            taken = features.index_select(0, indices.flatten().to(features.device))
            return taken.to(indices.device).view(*indices.shape, *features.shape[1:])

        way = episodes.classes.shape[1]
        task = self.adapt(take(episodes.support), episodes.support_labels, way)
        return task, take(episodes.queries)

    def set_mirror(self, mirror: bool) -> None:
        self.settings = self.settings.model_copy(update={"mirror": mirror})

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


class HeadOn(Method):
    """Another head on a model's backbone, for any number of classes. It is never trained."""

    def __init__(self, model: Method) -> None:
        # Not Method's, which would build a backbone of its own.
        nn.Module.__init__(self)
        self.settings, self.dimensions = model.settings, model.dimensions
        self.backbone = model.backbone

    @property
    def fewest_classes(self) -> int:
        return 2

    def check_way(self, way: int) -> None:
        """Any will do."""

    def project(self, maps: Tensor) -> Tensor:
        return maps


class Examples(NamedTuple):
    """All positions of each class's images, for a method that `keeps_examples`."""

    positions: Tensor
    """[B, N, M·h·w, C]."""
    is_present: Tensor
    """[B, N, M·h·w]."""

    @classmethod
    def of(cls, support: Tensor, labels: Tensor, way: int) -> Self:
        is_present = (labels != ABSENT)[..., None].expand(support.shape[:3])
        return cls(*(torch.unflatten(x.flatten(1, 2), 1, (way, -1)) for x in (support, is_present)))


def positions(maps: Tensor) -> Tensor:
    """[images, C, h, w] to [images, h·w, C]."""
    return widen(maps).flatten(2).mT


def pooled(maps: Tensor) -> Tensor:
    return widen(maps).mean((2, 3))


def dense_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of [B, Q, classes] logits, or of each position of [B, Q, classes, h·w]."""
    by_position = logits.view(*logits.shape[:3], -1).mT
    targets = labels[..., None].expand(by_position.shape[:3])
    return functional.cross_entropy(by_position.flatten(0, 2), targets.flatten())

"""What the methods on class means share: modulation, and the global loss over base classes.

Their features are maps, [..., h, w, C].
"""

from abc import abstractmethod
from typing import Literal, NamedTuple

from pydantic import Field, PositiveFloat
from torch import Tensor

from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings, dense_loss
from fsl.models.modulation import Modulation
from fsl.models.precision import full_precision, widen


class PrototypeSettings(MethodSettings):
    modulation: Literal["none", "both", "spatial", "channel"] = "none"
    modulation_form: Literal["averaged", "concatenated"] = "averaged"
    """How the classes enter the channel branch. Concatenating them is the paper's way."""
    global_weight: float = Field(1.0, ge=0)
    way_weight: PositiveFloat = 0.5
    """Of the loss among the episode's classes."""

    @property
    def modulates_channels(self) -> bool:
        return self.modulation in ("both", "channel")

    @property
    def tied_to_way(self) -> bool:
        return self.modulates_channels and self.modulation_form == "concatenated"


class Task(NamedTuple):
    prototypes: Tensor
    """[B, N, h, w, C]."""
    query_gain: Tensor | None
    """[B, 1, 1, 1, C]."""

    def modulated(self, queries: Tensor) -> Tensor:
        return queries if self.query_gain is None else queries * self.query_gain


class PrototypeMethod(Method):
    settings: PrototypeSettings
    has_global_loss = True
    spatial_gain_divisor = 1.0

    def __init__(self, settings: PrototypeSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        channels, _, columns = self.map_shape
        self.modulation = None
        if settings.modulation != "none":
            # It compares all pairs of classes.
            self.is_costly = True
            self.modulation = Modulation(
                channels,
                spatial=settings.modulation != "channel",
                channel=settings.modulates_channels,
                concatenated_way=dimensions.way if settings.tied_to_way else None,
                # A list of patches has no neighbours.
                kernel=3 if columns > 1 else 1,
            )

    def project(self, maps: Tensor) -> Tensor:
        return widen(maps).permute(0, 2, 3, 1)

    def vectors(self, features: Tensor) -> Tensor:
        return features.mean((1, 2))

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Task:
        prototypes = class_means(support, labels, way)
        if self.modulation is None:
            return Task(prototypes, None)
        of_positions, of_channels = self.modulation(prototypes)
        if of_positions is not None:
            prototypes = prototypes * (of_positions / self.spatial_gain_divisor)
        return Task(prototypes if of_channels is None else prototypes * of_channels, of_channels)

    @abstractmethod
    def compare(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        """[B, Q, N] logits for [B, N, h, w, C] prototypes and [B, Q, h, w, C] queries."""

    def compare_in_training(
        self, prototypes: Tensor, queries: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """[B, Q, N] logits, or [B, Q, N, h·w]; and any attention on the queries, [B, Q, N, h·w]."""
        return self.compare(prototypes, queries), None

    def score(self, task: Task, queries: Tensor) -> Tensor:
        with full_precision(queries):
            return self.compare(task.prototypes, task.modulated(queries))

    def loss(self, task: Task, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        queries = task.modulated(queries)
        with full_precision(queries):
            logits, attention = self.compare_in_training(task.prototypes, queries)
            loss = self.settings.way_weight * dense_loss(logits, labels)
            if self.linear is None:
                return loss
            positions = queries.flatten(2, 3)
            if attention is not None:
                of_true_class = attention.take_along_dim(labels.clamp(0)[..., None, None], dim=2)
                positions = positions * of_true_class.mT
            base_logits = self.linear(positions).mT
            return loss + self.settings.global_weight * dense_loss(base_logits, base_labels)

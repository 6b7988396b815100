"""Prototypical networks (Snell et al. 2017): a query belongs to the nearest class mean."""

from typing import Literal

from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from fsl.models.methods.base import Dimensions
from fsl.models.methods.prototypes import PrototypeMethod, PrototypeSettings, Task
from fsl.models.precision import full_precision


class ProtoNetSettings(PrototypeSettings):
    method: Literal["protonet"] = "protonet"
    distance: Literal["cosine", "euclidean"] = "cosine"
    scale: PositiveFloat = 30.0
    """Multiplies cosines. Squared distances are used as they are."""
    features: Literal["flattened", "pooled"] = "flattened"
    global_weight: float = Field(0.0, ge=0)
    way_weight: PositiveFloat = 1.0


class ProtoNet(PrototypeMethod):
    settings: ProtoNetSettings

    def __init__(self, settings: ProtoNetSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.is_cosine = settings.distance == "cosine"
        # A distance would see that prototypes have been made longer than queries.
        self.spatial_gain_divisor = 1.0 if self.is_cosine else 1.5

    def project(self, maps: Tensor) -> Tensor:
        features = super().project(maps)
        if self.settings.features == "pooled" and not (self.modulation or self.linear):
            # Nothing else reads the positions, and scoring then gathers far fewer values.
            return features.mean((1, 2), keepdim=True)
        return features

    def vectors(self, features: Tensor) -> Tensor:
        pooled = self.settings.features == "pooled"
        return features.mean((-3, -2)) if pooled else features.flatten(-3)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Task:
        if self.is_cosine:
            # Each image has the same say in its class's direction.
            support = support / _length(self.vectors(support))[..., None, None]
        return super().adapt(support, labels, way)

    def compare(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        prototypes, queries = self.vectors(prototypes), self.vectors(queries)
        if self.is_cosine:
            return cosine_logits(prototypes, queries, self.settings.scale)
        # Minus the squared distance, less the query's own length, which all classes share.
        return 2 * queries @ prototypes.mT - prototypes.square().sum(-1)[:, None]


def cosine_logits(prototypes: Tensor, queries: Tensor, scale: float) -> Tensor:
    """[B, Q, N] for [B, N, C] and [B, Q, C]."""
    with full_precision(queries):
        return queries @ (scale * functional.normalize(prototypes, dim=-1)).mT / _length(queries)


def _length(vectors: Tensor) -> Tensor:
    length: Tensor = vectors.norm(dim=-1, keepdim=True)
    return length.clamp(min=1e-12)

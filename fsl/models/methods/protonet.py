"""Prototypical networks (Snell et al. 2017): a query belongs to the nearest class mean."""

from typing import Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fsl.models.methods.base import Method, MethodSettings, full_precision, widen


class ProtoNetSettings(MethodSettings):
    method: Literal["protonet"] = "protonet"
    distance: Literal["cosine", "euclidean"] = "cosine"
    scale: float = Field(30.0, gt=0)
    """Multiplies cosines. Squared distances are used as they are."""
    features: Literal["flattened", "pooled"] = "flattened"


class ProtoNet(Method):
    settings: ProtoNetSettings

    def project(self, maps: Tensor) -> Tensor:
        pooled = self.settings.features == "pooled"
        vectors = widen(maps).mean((2, 3)) if pooled else widen(maps).flatten(1)
        return functional.normalize(vectors) if self.settings.distance == "cosine" else vectors

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        if self.settings.distance == "cosine":
            return cosine_logits(task, queries, self.settings.scale)
        with full_precision(queries):
            # Minus the squared distance, less the query's own length, which all classes share.
            return 2 * queries @ task.mT - task.square().sum(-1)[:, None]


def cosine_logits(prototypes: Tensor, unit_queries: Tensor, scale: float) -> Tensor:
    with full_precision(unit_queries):
        return unit_queries @ (scale * functional.normalize(prototypes, dim=-1)).mT

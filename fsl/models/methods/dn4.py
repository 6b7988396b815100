"""DN4 (Li et al. 2019): each position of a query votes by its nearest positions in a class."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from fsl.limits import Width
from fsl.models.methods.base import Examples, Method, MethodSettings, positions
from fsl.models.precision import full_precision


class Dn4Settings(MethodSettings):
    method: Literal["dn4"] = "dn4"
    neighbours: Width = 3
    scale: PositiveFloat = 25.0
    """Multiplies the mean of those cosines."""


class Dn4(Method):
    settings: Dn4Settings
    is_costly = keeps_examples = True
    widening = 8

    def project(self, maps: Tensor) -> Tensor:
        return functional.normalize(positions(maps), dim=-1)

    def vectors(self, features: Tensor) -> Tensor:
        return features.mean(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Examples:
        return Examples.of(support, labels, way)

    def score(self, task: Examples, queries: Tensor) -> Tensor:
        with full_precision(queries):
            cosines = torch.einsum("bqic,bnjc->bqinj", queries, task.positions)
        cosines = torch.where(task.is_present[:, None, None], cosines, -1.0)
        nearest = cosines.topk(min(self.settings.neighbours, queries.shape[2]), sorted=False)
        return self.settings.scale * nearest.values.mean((2, 4))

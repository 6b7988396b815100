"""Feature map reconstruction networks (Wertheimer, Tang and Hariharan 2021).

A query's positions Q are rebuilt from all of a class's positions by ridge regression, as g·QH, and
the logit is minus the error. That is the inner product of (gH - I)² with QᵀQ, and H too depends
only on second moments. So no map is ever rebuilt.
"""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings, positions
from fsl.models.precision import full_precision


class FrnSettings(MethodSettings):
    method: Literal["frn"] = "frn"
    scale: PositiveFloat = 64.0
    """Multiplies the mean squared error, with a learnt factor."""


class Frn(Method):
    settings: FrnSettings

    def __init__(self, settings: FrnSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.log_ridge, self.log_gain, self.log_scale = (
            nn.Parameter(torch.zeros(())) for _ in range(3)
        )
        self.widening = 1 + self.map_shape[0] // self.map_shape[1:].numel()

    def project(self, maps: Tensor) -> Tensor:
        return positions(maps)

    def vectors(self, features: Tensor) -> Tensor:
        return features.mean(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        """[B, N, C·C]: each class's (gH - I)²."""
        with full_precision(support):
            moments = class_means(_second_moments(support), labels, way)
            identity = torch.eye(support.shape[-1], dtype=support.dtype, device=support.device)
            ridge = self.log_ridge.exp() / support.shape[-1] + 1e-6
            # Not `inverse`, which waits for the GPU.
            root = torch.linalg.cholesky_ex(moments + ridge * identity).L
            inverse_root = torch.linalg.solve_triangular(root, identity, upper=False)
            hat = identity - ridge * inverse_root.mT @ inverse_root
            residual: Tensor = self.log_gain.exp() * hat - identity
            return (residual @ residual).flatten(2)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        with full_precision(queries):
            errors = _second_moments(queries).flatten(2) @ task.mT / queries.shape[-1]
            return -self.settings.scale * self.log_scale.exp() * errors


def _second_moments(maps: Tensor) -> Tensor:
    return maps.mT @ maps / maps.shape[-2]

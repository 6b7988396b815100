"""Bi-directional feature reconstruction networks (Wu et al. 2023).

A transformer layer first reads each map on its own. Attention then rebuilds a query from a class's
positions, and the class from the query's. The logit is minus a weighted sum of the two errors.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.attention import SelfAttention
from fsl.models.methods.base import Dimensions, Examples, Method, MethodSettings, positions
from fsl.models.precision import widen


class BiFrnSettings(MethodSettings):
    method: Literal["bi-frn"] = "bi-frn"


class BiFrn(Method):
    is_costly = keeps_examples = True
    widening = 32
    places: Tensor

    def __init__(self, settings: BiFrnSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        width, count = self.map_shape[0], self.map_shape[1:].numel()
        self.register_buffer("places", _sinusoids(count, width))
        self.attention = nn.Sequential(nn.LayerNorm(width), SelfAttention(width))
        self.perceptron = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.inner_norm, self.outer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.roles = nn.Linear(width, 3 * width, bias=False)
        self.log_weights = nn.Parameter(torch.full((2,), 2.0))
        with torch.no_grad():
            # Alike at the start, so that a position is rebuilt from those that it resembles.
            self.roles.weight.copy_(torch.eye(width).repeat(3, 1))

    def project(self, maps: Tensor) -> Tensor:
        features = positions(self.at_built_size(maps)) + self.places
        features = self.inner_norm(features + self.attention(features))
        return widen(self.outer_norm(features + self.perceptron(features)))

    def vectors(self, features: Tensor) -> Tensor:
        return features.mean(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Examples:
        return Examples.of(self.roles(support), labels, way)

    def score(self, task: Examples, queries: Tensor) -> Tensor:
        classes, queries = task.positions, self.roles(queries)
        way, count = classes.shape[1], queries.shape[2]
        of_queries = _errors(queries.flatten(1, 2), classes, task.is_present)
        of_queries = of_queries.unflatten(2, (-1, count)).mean(3).mT
        shares = functional.normalize(task.is_present.to(of_queries.dtype), p=1, dim=-1)
        of_classes = _errors(classes.flatten(1, 2), queries).unflatten(2, (way, -1))
        of_classes = (of_classes * shares[:, None]).sum(-1)
        weights = self.log_weights.exp()
        errors: Tensor = weights[0] * of_queries + weights[1] * of_classes
        return -errors


def _errors(rebuilt: Tensor, sources: Tensor, is_present: Tensor | None = None) -> Tensor:
    """[B, O, I]: of each of [B, I, 3C] positions, when rebuilt from each of [B, O, J, 3C].

    All O share their queries, so the logits are one large product, and not O small attentions.
    """
    queries, _, targets = rebuilt.chunk(3, dim=-1)
    _, keys, values = sources.chunk(3, dim=-1)
    logits = (keys.flatten(1, 2) / keys.shape[-1] ** 0.5) @ queries.mT
    logits = torch.unflatten(logits, 1, sources.shape[1:3])
    if is_present is not None:
        logits = torch.where(is_present[..., None], logits, -torch.inf)
    return widen(logits.softmax(2).mT @ values - targets[:, None]).square().mean(-1)


def _sinusoids(count: int, width: int) -> Tensor:
    channels = torch.arange(width)
    angles = torch.arange(count)[:, None] / 10_000 ** (channels // 2 * 2 / width)
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos())

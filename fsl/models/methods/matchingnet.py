"""Matching networks with full context embeddings (Vinyals et al. 2016).

An LSTM gives the support images each other's context. Another refines a query while attending
over them. The query's attention on a class's images is that class's probability.
"""

from typing import Literal, NamedTuple

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.means import members_by_class
from fsl.models.methods.base import Dimensions, Method, MethodSettings, pooled
from fsl.models.precision import full_precision, widen


class MatchingNetSettings(MethodSettings):
    method: Literal["matchingnet"] = "matchingnet"
    scale: PositiveFloat = 100.0
    features: Literal["flattened", "pooled"] = "flattened"


class Memory(NamedTuple):
    support: Tensor
    """[B, S, D], in context."""
    members: Tensor
    """[B, N, S], true where an image is of a class."""


class MatchingNet(Method):
    settings: MatchingNetSettings
    is_costly = True

    def __init__(self, settings: MatchingNetSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        width = self.map_shape[0] if settings.features == "pooled" else self.map_shape.numel()
        self.context = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.reader = nn.LSTMCell(2 * width, width)

    def project(self, maps: Tensor) -> Tensor:
        return pooled(maps) if self.settings.features == "pooled" else widen(maps).flatten(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Memory:
        with full_precision(support):
            forwards, backwards = self.context(support)[0].chunk(2, dim=-1)
        return Memory(support + forwards + backwards, members_by_class(labels, way))

    def score(self, task: Memory, queries: Tensor) -> Tensor:
        with full_precision(queries):
            refined, cell = queries, torch.zeros_like(queries).flatten(0, 1)
            for _ in range(task.support.shape[1]):
                read = (refined @ task.support.mT).softmax(-1) @ task.support
                inputs = torch.cat([queries, read], dim=-1).flatten(0, 1)
                hidden, cell = self.reader(inputs, (refined.flatten(0, 1), cell))
                refined = queries + hidden.view(queries.shape)
            directions = functional.normalize(task.support, dim=-1)
            cosines = functional.normalize(refined, dim=-1) @ directions.mT
            logits = self.settings.scale * cosines.relu()[:, :, None]
            return torch.where(task.members[:, None], logits, -torch.inf).logsumexp(-1)

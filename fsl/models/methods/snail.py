"""SNAIL (Mishra et al. 2018): causal attention and convolution read the support, then a query.

A step is an embedding and its one-hot label, which for the query is zero. The support's steps do
not depend on the query, so they are computed once, and a query costs one step.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.limits import Width
from fsl.models.causal import UpdateBlock
from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import widen

_KEYS = (64, 256, 512)


class SnailSettings(MethodSettings):
    method: Literal["snail"] = "snail"
    embedding: Width = 384
    filter_size: Width = 128

    @property
    def tied_to_way(self) -> bool:
        return True


class Attention(nn.Module):
    def __init__(self, width: int, keys: int) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(width, keys, bias=False) for _ in range(2))
        self.value = nn.Linear(width, keys // 2)
        with torch.no_grad():
            # Alike at the start, so that steps attend to those that they resemble.
            self.query.weight.copy_(self.key.weight.normal_(std=width**-0.5))

    def forward(self, support: Tensor, queries: Tensor | None = None) -> Tensor:
        steps = support if queries is None else queries
        logits = self.query(steps) @ self.key(support).mT / math.sqrt(self.key.out_features)
        if queries is None:
            logits = logits + torch.full_like(logits, -torch.inf).triu(1)
        return torch.cat([steps, logits.softmax(-1) @ self.value(support)], dim=-1)


class Temporal(UpdateBlock):
    def __init__(self, width: int, filters: int, dilation: int) -> None:
        super().__init__(width, filters)
        self.dilation = dilation

    def forward(self, support: Tensor, queries: Tensor | None = None) -> Tensor:
        if queries is None:
            return self.at_every_step(support, self.dilation)
        past = support[:, None, -self.dilation].expand_as(queries)
        return self.gate(queries, self.taps(torch.cat([past, queries], dim=-1)))


class Snail(Method):
    def __init__(self, settings: SnailSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.embedding = nn.Sequential(
            nn.Linear(self.map_shape.numel(), settings.embedding, bias=False),
            nn.BatchNorm1d(settings.embedding),
        )
        width, layers = settings.embedding + dimensions.way, list[nn.Module]()
        for keys in _KEYS:
            for level in range(math.ceil(math.log2(dimensions.way + 1)) if layers else 0):
                layers.append(Temporal(width, settings.filter_size, 2**level))
                width += settings.filter_size
            layers.append(Attention(width, keys))
            width += keys // 2
        self.layers = nn.ModuleList(layers)
        self.predictor = nn.Linear(width, dimensions.way)

    def project(self, maps: Tensor) -> Tensor:
        return widen(self.embedding(self.at_built_size(maps).flatten(1)))

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> list[Tensor]:
        """The support's steps, as they enter each layer."""
        means = class_means(support, labels, way)
        # As long as an embedding, or the attention's values would hardly show it.
        names = torch.eye(way, device=means.device) * math.sqrt(means.shape[-1])
        steps = [torch.cat([means, names.expand(means.shape[0], -1, -1)], dim=-1)]
        for layer in self.layers[:-1]:
            steps.append(layer(steps[-1]))
        return steps

    def score(self, task: list[Tensor], queries: Tensor) -> Tensor:
        queries = functional.pad(queries, (0, self.dimensions.way))
        for layer, support in zip(self.layers, task, strict=True):
            queries = layer(support, queries)
        return widen(self.predictor(queries))

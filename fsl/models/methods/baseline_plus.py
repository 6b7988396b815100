"""Baseline++ (Chen et al. 2019): a cosine classifier of the base classes, and no episodes.

For new classes, another such classifier is fitted to the support.
"""

from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings, pooled
from fsl.models.methods.protonet import cosine_logits
from fsl.models.precision import full_precision
from fsl.models.rules.fine_tuning import Finetune


class BaselinePlusSettings(MethodSettings):
    method: Literal["baseline++"] = "baseline++"
    scale: PositiveFloat = 10.0
    fit_steps: int = Field(100, ge=0, le=10_000)
    fit_rate: PositiveFloat = 0.01


class BaselinePlus(Method):
    settings: BaselinePlusSettings

    def __init__(self, settings: BaselinePlusSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        width = self.map_shape[0]
        self.directions = nn.Parameter(torch.randn(dimensions.base_classes, width) / width**0.5)

    def project(self, maps: Tensor) -> Tensor:
        return pooled(maps)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        settings, support = self.settings, functional.normalize(support, dim=-1)
        if self.training:
            return class_means(support, labels, way)
        with full_precision(support):
            rule = Finetune(settings.fit_steps, settings.fit_rate, settings.scale)
            return rule.weights(support, labels, way)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        return cosine_logits(task, queries, self.settings.scale)

    def loss(self, task: Tensor, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        logits = self.score(self.directions, queries)
        return functional.cross_entropy(logits.flatten(0, 1), base_labels.flatten())

"""Pretraining: a linear classifier over all base classes, on the pooled feature map.

On new classes it is scored by cosine prototypes of those features, centred on their mean in
training (Wang et al. 2019, SimpleShot).
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings, pooled
from fsl.models.methods.protonet import cosine_logits

_SCALE = 10.0
_CENTRE_MOMENTUM = 0.05


class ClassifierSettings(MethodSettings):
    method: Literal["classifier"] = "classifier"

    @property
    def classifies(self) -> bool:
        return True


class Classifier(Method):
    centre: Tensor
    linear: nn.Linear
    has_global_loss = True

    def __init__(self, settings: ClassifierSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        channels = self.backbone.map_shape[0]
        self.register_buffer("centre", torch.zeros(channels))

    def project(self, maps: Tensor) -> Tensor:
        vectors = pooled(maps)
        if self.training:
            self.centre.lerp_(vectors.detach().mean(0), _CENTRE_MOMENTUM)
        return vectors

    def vectors(self, features: Tensor) -> Tensor:
        return features - self.centre

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        return class_means(functional.normalize(self.vectors(support), dim=-1), labels, way)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        return cosine_logits(task, self.vectors(queries), _SCALE)

    def loss(self, task: Tensor, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.linear(queries.flatten(0, 1)), base_labels.flatten())

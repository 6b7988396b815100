"""Relation networks (Sung et al. 2018): a small network judges each pair of a class and a query."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.backbones.layers import NormalisedConvolution
from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import widen

_WIDTH, _HIDDEN = 64, 8
_SMALLEST_UNPADDED_MAP = 10


class RelationNetSettings(MethodSettings):
    method: Literal["relationnet"] = "relationnet"
    loss: Literal["squared", "cross-entropy"] = "squared"


class RelationNet(Method):
    """A convolution of two joined maps is the sum of one for each, so no pair is ever joined."""

    settings: RelationNetSettings
    is_costly = True

    def __init__(self, settings: RelationNetSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        channels, rows, _ = self.map_shape
        is_small = rows < _SMALLEST_UNPADDED_MAP
        self.of_class, self.of_query = (
            nn.Conv2d(channels, _WIDTH, 3, padding=int(is_small), bias=False) for _ in range(2)
        )
        pool = nn.MaxPool2d(2, ceil_mode=is_small)
        second = NormalisedConvolution(_WIDTH, _WIDTH, padding=int(is_small))
        self.blocks = nn.Sequential(
            nn.BatchNorm2d(_WIDTH), pool, nn.ReLU(), second, pool, nn.ReLU(), nn.Flatten()
        )
        with torch.no_grad():
            size = self.blocks.eval()(self.of_query(torch.zeros(1, *self.map_shape))).shape[1]
        self.judge = nn.Sequential(nn.Linear(size, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))
        self.train()

    def project(self, maps: Tensor) -> Tensor:
        return widen(self.at_built_size(maps)).contiguous()

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        return _by_episode(self.of_class, class_means(support, labels, way))

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        pairs = _by_episode(self.of_query, queries)[:, :, None] + task[:, None]
        maps = pairs.flatten(0, 2).contiguous(memory_format=torch.channels_last)
        return widen(self.judge(self.blocks(maps))).view(pairs.shape[:3])

    def loss(self, task: Tensor, queries: Tensor, labels: Tensor, base_labels: Tensor) -> Tensor:
        if self.settings.loss == "cross-entropy":
            return super().loss(task, queries, labels, base_labels)
        relations, is_present = self.score(task, queries).sigmoid(), labels >= 0
        targets = labels[..., None] == torch.arange(relations.shape[-1], device=labels.device)
        errors = functional.mse_loss(relations, targets.to(relations.dtype), reduction="none")
        return (errors.mean(-1) * is_present).sum() / is_present.sum()


def _by_episode(layer: nn.Module, maps: Tensor) -> Tensor:
    return torch.unflatten(layer(maps.flatten(0, 1)), 0, maps.shape[:2])

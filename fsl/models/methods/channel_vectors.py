"""What the heads on channel vector sequences share (Yuan, Cai and Lu).

Each of the backbone's T channels is squeezed to a vector of d numbers. A query's sequence runs
over the channels, and a step of it holds the N class means' vectors and then the query's. A
sequence model reads it, and a predictor turns the last step into N logits.
"""

import math
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from fsl.limits import Width
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import widen

_SQUEEZE_HIDDEN = 128
_PREDICTOR_HIDDEN = (256, 128)


class SequenceSettings(MethodSettings):
    channel_vector: Width = 64
    """d, the numbers that a channel is squeezed to."""
    squeeze_rate: float = Field(0.1, ge=0)
    """The squeeze's share of the learning rate: the head needs its input to hold still."""

    @property
    def tied_to_way(self) -> bool:
        return True


class Squeeze(nn.Module):
    """[images, T, h, w] to [images, T, d], by two linear layers that the channels share."""

    def __init__(self, channels: int, positions: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(positions, _SQUEEZE_HIDDEN)
        self.second = nn.Linear(_SQUEEZE_HIDDEN, outputs, bias=False)
        self.norm = nn.BatchNorm1d(channels * outputs, affine=False)
        with torch.no_grad():
            # Every unit starts near the channel's spatial mean, on which classes already differ.
            self.first.weight.mul_(0.1 / math.sqrt(positions)).add_(1 / positions)
            self.first.bias.zero_()
            self.second.weight.add_(torch.randn(outputs, 1).sign() / math.sqrt(_SQUEEZE_HIDDEN))

    def forward(self, maps: Tensor) -> Tensor:
        vectors = widen(self.second(self.first(maps.flatten(2)).relu())).flatten(1)
        # Centred and of fixed length, so that differences between images are all that is left.
        vectors = functional.normalize(self.norm(vectors)) * math.sqrt(vectors.shape[1])
        return vectors.view(*maps.shape[:2], -1)


class SequenceMethod(Method):
    settings: SequenceSettings
    widening = 8

    def __init__(self, settings: SequenceSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        channels, rows, columns = self.backbone.map_shape
        self.squeeze = Squeeze(channels, rows * columns, settings.channel_vector)
        self.step_width = (dimensions.way + 1) * settings.channel_vector

    def project(self, maps: Tensor) -> Tensor:
        vectors: Tensor = self.squeeze(self.at_built_size(maps))
        return vectors

    def rate_factors(self) -> dict[str, float]:
        return {"squeeze": self.settings.squeeze_rate}


def classes_by_step(means: Tensor) -> Tensor:
    """[B, N, T, d] to [B, 1, T, N·d]."""
    return means.transpose(1, 2).flatten(2)[:, None]


def sequences(classes: Tensor, queries: Tensor) -> Tensor:
    """[B, Q, T, (N + 1)·d], for [B, 1, T, N·d] and [B, Q, T, d]."""
    return torch.cat([classes.expand(*queries.shape[:-1], -1), queries], dim=-1)


def predictor(width: int, way: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, *_PREDICTOR_HIDDEN, way)):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="relu")
        nn.init.zeros_(linear.bias)
        layers += [weight_norm(linear), nn.ReLU()]
    return nn.Sequential(*layers[:-1])

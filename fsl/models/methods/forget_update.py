"""Forget-update networks over channel vector sequences (Yuan, Cai and Lu).

Each of the backbone's T channels is squeezed to a vector of d numbers. A query's sequence runs
over the channels, and a step of it holds the N class means' vectors and then the query's. Two
modules of gated causal convolutions read it, and a predictor turns the last step into N logits.
"""

import math
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import widen

_SQUEEZE_HIDDEN = 128
_PREDICTOR_HIDDEN = (256, 128)


class ForgetUpdateSettings(MethodSettings):
    method: Literal["forget-update"] = "forget-update"
    filter_size: PositiveInt | tuple[PositiveInt, PositiveInt] = 16
    """Features that a block adds, in each of the two modules. One number f means (f, 2f)."""
    channel_vector: PositiveInt = 64
    """d, the numbers that a channel is squeezed to."""
    forget_bias: float = 3.0
    """At 0, twelve gates near one half shrink the input 4,000-fold, and nothing is learnt."""
    squeeze_rate: float = Field(0.1, ge=0)
    """The squeeze's share of the learning rate: the head needs its input to hold still."""

    @property
    def tied_to_way(self) -> bool:
        return True

    @property
    def filter_sizes(self) -> tuple[int, int]:
        size = self.filter_size
        return (size, 2 * size) if isinstance(size, int) else size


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


class Block(nn.Module):
    """The forget, candidate and update convolutions, as one product on [x(t - dilation), x(t)]."""

    def __init__(self, width: int, filters: int, forget_bias: float) -> None:
        super().__init__()
        self.sizes = [width, filters, filters]
        self.taps = nn.Linear(2 * width, sum(self.sizes))
        with torch.no_grad():
            self.taps.bias[:width] += forget_bias

    def gate(self, current: Tensor, products: Tensor) -> Tensor:
        forget, candidate, update = products.split(self.sizes, dim=-1)
        return torch.cat([forget.sigmoid() * current, candidate.tanh() * update.sigmoid()], dim=-1)

    def at_every_step(self, sequence: Tensor, dilation: int) -> Tensor:
        return self.gate(sequence, self.taps(_with_past(sequence, dilation)))

    def at_every_other_step(self, sequence: Tensor) -> Tensor:
        """Pair neighbours and carry the later one, so the next block's neighbours are 2d apart."""
        if sequence.shape[-2] % 2:
            sequence = functional.pad(sequence, (0, 0, 1, 0))
        pairs = sequence.unflatten(-2, (-1, 2))
        return self.gate(pairs[..., 1, :], self.taps(pairs.flatten(-2)))

    def on_episode(self, classes: Tensor, queries: Tensor) -> Tensor:
        """The first block. The share of the [B, 1, T, N·d] classes is computed once an episode."""
        sizes = [classes.shape[-1], queries.shape[-1]]
        for_classes, for_query = self.taps.weight.unflatten(1, (2, -1)).split(sizes, dim=-1)
        shared = functional.linear(_with_past(classes, 1), for_classes.flatten(1), self.taps.bias)
        products = functional.linear(_with_past(queries, 1), for_query.flatten(1)) + shared
        sequence = torch.cat([classes.expand(*queries.shape[:-1], -1), queries], dim=-1)
        return self.gate(sequence.to(products.dtype), products)


def _with_past(sequence: Tensor, dilation: int) -> Tensor:
    """[..., T, D] to [..., T, 2D], with zeros before the start."""
    return torch.cat([functional.pad(sequence, (0, 0, dilation, -dilation)), sequence], dim=-1)


class ForgetUpdate(Method):
    settings: ForgetUpdateSettings

    def __init__(self, settings: ForgetUpdateSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        channels, rows, columns = self.backbone.map_shape
        self.squeeze = Squeeze(channels, rows * columns, settings.channel_vector)
        self.depth = math.ceil(math.log2(channels))
        width = (dimensions.way + 1) * settings.channel_vector
        blocks = []
        for filters in settings.filter_sizes:
            for _ in range(self.depth):
                blocks.append(Block(width, filters, settings.forget_bias))
                width += filters
        self.blocks = nn.ModuleList(blocks)
        self.predictor = _predictor(width, dimensions.way)

    def project(self, maps: Tensor) -> Tensor:
        vectors: Tensor = self.squeeze(maps)
        return vectors

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        blocks = [block for block in self.blocks if isinstance(block, Block)]
        sequence = blocks[0].on_episode(task.transpose(1, 2).flatten(2)[:, None], queries)
        for level in range(1, self.depth):
            sequence = blocks[level].at_every_step(sequence, 2**level)
        # Only the last step is read, and it depends on half as many steps in each later block.
        for block in blocks[self.depth :]:
            sequence = block.at_every_other_step(sequence)
        return widen(self.predictor(sequence.squeeze(-2)))

    def rate_factors(self) -> dict[str, float]:
        return {"squeeze": self.settings.squeeze_rate}


def _predictor(width: int, way: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((width, *_PREDICTOR_HIDDEN, way)):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="relu")
        nn.init.zeros_(linear.bias)
        layers += [weight_norm(linear), nn.ReLU()]
    return nn.Sequential(*layers[:-1])

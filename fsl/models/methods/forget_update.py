"""Forget-update networks (Yuan, Cai and Lu), and their ablations `update-only` and `tcn`.

Two modules of dilated causal blocks read a query's channel vector sequence.
"""

import math
from abc import abstractmethod
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from fsl.limits import Width
from fsl.models.causal import Block, ForgetUpdateBlock, ResidualBlock, UpdateBlock, with_past
from fsl.models.methods.base import Dimensions
from fsl.models.methods.channel_vectors import (
    SequenceMethod,
    SequenceSettings,
    classes_by_step,
    predictor,
    sequences,
)
from fsl.models.precision import widen


class CausalSettings(SequenceSettings):
    filter_size: Width | tuple[Width, Width] = 16
    """Features that a block adds, in each of the two modules. One number f means (f, 2f)."""

    @property
    def filter_sizes(self) -> tuple[int, int]:
        size = self.filter_size
        return (size, 2 * size) if isinstance(size, int) else size

    @abstractmethod
    def block(self, width: int, filters: int) -> Block: ...


class ForgetUpdateSettings(CausalSettings):
    method: Literal["forget-update"] = "forget-update"
    forget_bias: float = 3.0
    """At 0, twelve gates near one half shrink the input 4,000-fold, and nothing is learnt."""

    def block(self, width: int, filters: int) -> Block:
        return ForgetUpdateBlock(width, filters, self.forget_bias)


class UpdateOnlySettings(CausalSettings):
    method: Literal["update-only"] = "update-only"

    def block(self, width: int, filters: int) -> Block:
        return UpdateBlock(width, filters)


class TcnSettings(CausalSettings):
    method: Literal["tcn"] = "tcn"

    def block(self, width: int, filters: int) -> Block:
        return ResidualBlock(width, filters)


class CausalNetwork(SequenceMethod):
    settings: CausalSettings

    def __init__(self, settings: CausalSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.depth = math.ceil(math.log2(self.backbone.map_shape[0]))
        width, blocks = self.step_width, []
        for filters in settings.filter_sizes:
            for _ in range(self.depth):
                blocks.append(settings.block(width, filters))
                width += filters
        self.blocks = nn.ModuleList(blocks)
        self.predictor = predictor(width, dimensions.way)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        blocks = [block for block in self.blocks if isinstance(block, Block)]
        sequence = _first_block(blocks[0], classes_by_step(task), queries)
        for level in range(1, self.depth):
            sequence = blocks[level].at_every_step(sequence, 2**level)
        # Only the last step is read, and it depends on half as many steps in each later block.
        for block in blocks[self.depth :]:
            sequence = block.at_every_other_step(sequence)
        return widen(self.predictor(sequence.squeeze(-2)))


def _first_block(block: Block, classes: Tensor, queries: Tensor) -> Tensor:
    """The classes' share of the product is computed once an episode."""
    sizes = [classes.shape[-1], queries.shape[-1]]
    for_classes, for_query = block.taps.weight.unflatten(1, (2, -1)).split(sizes, dim=-1)
    shared = functional.linear(with_past(classes, 1), for_classes.flatten(1), block.taps.bias)
    products = functional.linear(with_past(queries, 1), for_query.flatten(1)) + shared
    return block.gate(sequences(classes, queries).to(products.dtype), products)

"""Causal blocks with a kernel of two steps, each of which makes its input wider.

A block's convolutions are one product on [x(t - dilation), x(t)]. Sequences are [..., T, D].
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.linear import Linear


class Block(nn.Module, ABC):
    def __init__(self, width: int, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        """The outputs of each of its convolutions."""
        self.taps = Linear(2 * width, sum(sizes))

    @abstractmethod
    def gate(self, current: Tensor, products: Tensor) -> Tensor:
        """The block's output, given x(t) and the convolutions' results."""

    def at_every_step(self, sequence: Tensor, dilation: int) -> Tensor:
        return self.gate(sequence, self.taps(with_past(sequence, dilation)))

    def at_every_other_step(self, sequence: Tensor) -> Tensor:
        """Pair neighbours and carry the later one, so the next block's neighbours are 2d apart."""
        if sequence.shape[-2] % 2:
            sequence = functional.pad(sequence, (0, 0, 1, 0))
        pairs = sequence.unflatten(-2, (-1, 2))
        return self.gate(pairs[..., 1, :], self.taps(pairs.flatten(-2)))


class ForgetUpdateBlock(Block):
    def __init__(self, width: int, filters: int, forget_bias: float) -> None:
        super().__init__(width, [width, filters, filters])
        with torch.no_grad():
            self.taps.bias[:width] += forget_bias

    def gate(self, current: Tensor, products: Tensor) -> Tensor:
        forget, candidate, update = products.split(self.sizes, dim=-1)
        return torch.cat([forget.sigmoid() * current, _gated(candidate, update)], dim=-1)


class UpdateBlock(Block):
    """The forget gate fixed at 1."""

    def __init__(self, width: int, filters: int) -> None:
        super().__init__(width, [filters, filters])

    def gate(self, current: Tensor, products: Tensor) -> Tensor:
        candidate, update = products.split(self.sizes, dim=-1)
        return torch.cat([current, _gated(candidate, update)], dim=-1)


class ResidualBlock(Block):
    """An identity connection, padded with zeros to the new width."""

    def __init__(self, width: int, filters: int) -> None:
        super().__init__(width, [width + filters])

    def gate(self, current: Tensor, products: Tensor) -> Tensor:
        return products.relu() + functional.pad(current, (0, self.sizes[0] - current.shape[-1]))


def _gated(candidate: Tensor, update: Tensor) -> Tensor:
    # On a CPU these take several times as long on narrow slices as on copies of them.
    return candidate.contiguous().tanh() * update.contiguous().sigmoid()


def with_past(sequence: Tensor, dilation: int) -> Tensor:
    """[..., T, D] to [..., T, 2D], with zeros before the start."""
    return torch.cat([functional.pad(sequence, (0, 0, dilation, -dilation)), sequence], dim=-1)

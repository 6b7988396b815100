"""torch's default process group. With a world size of 1, every collective is the identity."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    world_size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This worker's part of `count` things. The parts follow each other in rank order."""
        return slice(
            count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size
        )

    def all_reduce_mean(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the workers."""
        if self.world_size > 1 and (tensors := list(tensors)):
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = (flat / self.world_size).split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def all_gather[T](self, value: T) -> list[T]:
        """Every worker's value, in rank order."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_rank_zero[T](self, act: Callable[[], T]) -> T:
        """Call `act` on rank 0 alone. All wait for it, and all get its result."""
        values: list[Any] = [act() if self.is_rank_zero else None]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        result: T = values[0]
        return result

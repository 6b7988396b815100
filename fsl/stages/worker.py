"""What the stages on one rank share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fsl.config.recipe import Recipe
from fsl.data.leaks import TrainedOn
from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.distributed import ProcessGroup
from fsl.hardware import Hardware
from fsl.training.events import EventWriter
from fsl.training.objective import Objective


class PoolCache:
    """The last split that was asked for. What is replaced is dropped first, so one is in memory."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._source: object = None
        self._encoder: object = None
        self._ranks = 0
        self._pixels: Pool | None = None
        self._maps: Pool | None = None

    def get(self, split: Split, size: int, objective: Objective, hardware: Hardware) -> Pool:
        source, encoder = (split.checksums, size, split.framing), (objective.pool_key(), hardware)
        # A pool with more erased copies serves a stage that draws from fewer.
        if self._pixels is None or source != self._source or split.erased > self._ranks:
            self.clear()
            self._pixels = load_pool(split, size, hardware)
            self._source, self._ranks = source, split.erased
        if self._maps is None or encoder != self._encoder:
            self._maps, encode = None, objective.encoder()
            self._maps = self._pixels.transformed(encode, hardware) if encode else self._pixels
            self._encoder = encoder
        return self._maps


@dataclass(frozen=True)
class Pools:
    """They stay in memory from stage to stage, and in a search from trial to trial."""

    train: PoolCache = field(default_factory=PoolCache)
    validation: PoolCache = field(default_factory=PoolCache)


@dataclass(frozen=True)
class Worker:
    """It has no test split, so no stage can see one."""

    recipe: Recipe
    train: Split
    val: Split
    """The part of it that validation uses."""
    hardware: Hardware
    group: ProcessGroup
    events: EventWriter
    pools: Pools
    trained_on: TrainedOn
    on_validation: Callable[[dict[str, Any]], None]

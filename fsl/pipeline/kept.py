"""Pools that stay in a worker's memory from stage to stage, and in a search from trial to trial."""

from dataclasses import dataclass, field

from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.hardware import Hardware
from fsl.training.objective import Objective


class KeptPool:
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
    train: KeptPool = field(default_factory=KeptPool)
    validation: KeptPool = field(default_factory=KeptPool)

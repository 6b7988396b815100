"""A worker's training batches: a function of the seed, the step and the worker's rank."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsl.data.augment import Augmentation
from fsl.data.episodes import Episodes, EpisodeShape, Sampler
from fsl.data.manifest import Split
from fsl.data.pool import Pool
from fsl.data.windows import Window, schedule
from fsl.team import Team


class Batch(NamedTuple):
    items: Tensor
    """Pixels, or features behind a frozen backbone."""
    augmentation: Tensor
    episodes: Episodes
    """Indices into `items`."""

    def tensors(self) -> list[Tensor]:
        return [self.items, self.augmentation, *self.episodes]


@dataclass(frozen=True)
class BatchPlan:
    shape: EpisodeShape
    episodes: int
    """In the global batch."""
    rotations: int
    augmentation: Augmentation
    image_size: int
    steps: int
    seed: int

    @property
    def images_per_step(self) -> int:
        return self.episodes * self.shape.images


class Feed:
    """Call it with rising steps. The next window loads in a thread while this one is in use."""

    def __init__(
        self,
        split: Split,
        plan: BatchPlan,
        load: Callable[[Split], Pool],
        capacity: int,
        device: torch.device,
        team: Team,
    ) -> None:
        self.plan, self._load, self._device = plan, load, device
        self._rows = team.share(plan.episodes)
        images_per_step = plan.images_per_step // team.size
        self._windows: Iterator[Window] = schedule(
            split, plan.shape, capacity, images_per_step, plan.seed, team
        )
        self._loader = ThreadPoolExecutor(1, "fsl-window")
        self._next: tuple[Window, Future[Pool]] | None = None
        self._held: tuple[Pool, Sampler] | None = None
        self._end: float = -math.inf
        self.seconds_waited = 0.0
        """For windows to load, the first included."""

    def __call__(self, step: int) -> Batch:
        plan = self.plan
        pool, sampler = self.hold(step)
        # Every worker draws the global batch and keeps its rows, so their number changes nothing.
        generator = np.random.default_rng([plan.seed, step, 1])
        draw = sampler.draw(generator, plan.episodes).rows(self._rows)
        noise = plan.augmentation.draw(generator, plan.images_per_step, plan.image_size)
        noise = noise.reshape(plan.episodes, plan.shape.images, -1)[self._rows]
        return Batch(
            pool.take(torch.from_numpy(draw.images.flatten()), self._device),
            torch.from_numpy(noise).flatten(0, 1).to(self._device, non_blocking=True),
            draw.renumbered().episodes(plan.shape.shot, plan.rotations).to(self._device),
        )

    def hold(self, step: int) -> tuple[Pool, Sampler]:
        """Wait until the window that serves `step` is in memory."""
        if self._held and step < self._end:
            return self._held
        started = time.perf_counter()
        self._held = None
        if self._next and step < self._next[0].end:
            window, pool = self._next[0], self._next[1].result()
        else:
            window = next(window for window in self._windows if step < window.end)
            pool = self._load(window.split)
        self._next, self._end = None, window.end
        if window.end < self.plan.steps:
            following = next(self._windows)
            self._next = following, self._loader.submit(self._load, following.split)
        self._held = pool, Sampler(pool.labels, self.plan.shape, window.class_weights)
        self.seconds_waited += time.perf_counter() - started
        return self._held

"""A worker's training batches: a function of the seed, the step and the worker's rank."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.data.augment import Augmentation
from fsl.data.cross_set import Copies
from fsl.data.episodes import Episodes, EpisodeShape, Sampler
from fsl.data.manifest import Split
from fsl.data.pool import Pool
from fsl.data.sub_episodes import SubEpisodes
from fsl.data.windows import Window, schedule
from fsl.distributed import ProcessGroup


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
    copies: Copies | None = None
    sub_episodes: SubEpisodes | None = None

    @property
    def shares_images(self) -> bool:
        """Whether an embedded image serves several episodes."""
        return self.rotations > 1 or self.sub_episodes is not None

    @property
    def originals_per_step(self) -> int:
        return self.episodes * self.shape.images

    @property
    def images_per_step(self) -> int:
        """Erased copies included."""
        copies = self.copies.per_episode(self.shape, self.shares_images) if self.copies else 0
        return self.originals_per_step + self.episodes * copies

    @property
    def roles_per_step(self) -> int:
        """Each image as often as it is in an episode."""
        if self.sub_episodes:
            return self.episodes * self.sub_episodes.count * self.sub_episodes.shape.images
        return self.images_per_step * self.rotations


class BatchLoader:
    """Call it with rising steps. The next window loads in a thread while this one is in use."""

    def __init__(
        self,
        split: Split,
        plan: BatchPlan,
        load: Callable[[Split], Pool],
        capacity: int,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.plan, self._load, self._device = plan, load, device
        self._rows = group.share(plan.episodes)
        images_per_step = plan.originals_per_step // group.world_size
        self._windows: Iterator[Window] = schedule(
            split, plan.shape, capacity, images_per_step, plan.seed, group
        )
        self._thread = ThreadPoolExecutor(1, "fsl-window")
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
        images = draw.images.flatten()
        items = pool.take(torch.from_numpy(images), self._device)
        noise = self._own(
            plan.augmentation.draw(generator, plan.originals_per_step, plan.image_size)
        )
        if plan.sub_episodes:
            generators = generator.spawn(plan.episodes)[self._rows]
            episodes = plan.sub_episodes.draw(draw.renumbered(), generators)
        else:
            episodes = draw.renumbered().episodes(plan.shape.shot, plan.rotations)
        # Drawn last, so that a run without copies meets the same episodes.
        if plan.copies:
            episodes, sources, turns = plan.copies.join(episodes, len(images), plan.shares_images)
            ranks = self._own(plan.copies.draw_ranks(generator, plan.originals_per_step))
            copies = pool.take(torch.from_numpy(images[sources]), self._device)
            if plan.copies.has_holes:
                assert pool.holes
                copies = pool.holes.paint(copies, images[sources], ranks[sources, turns])
            items = torch.cat([items, copies])
            count = plan.images_per_step - plan.originals_per_step
            more_noise = self._own(plan.augmentation.draw(generator, count, plan.image_size))
            noise = np.concatenate([noise, more_noise])
        draws = torch.from_numpy(noise).to(self._device, non_blocking=True)
        return Batch(items, draws, episodes.to(self._device))

    def settle(self) -> None:
        """Wait for the next window, whose thread may be using the GPU."""
        if self._next:
            wait([self._next[1]])

    def _own(self, draws: NDArray[Any]) -> NDArray[Any]:
        """This worker's rows of a table that runs through the global batch, episode by episode."""
        columns = draws.shape[1]
        return draws.reshape(self.plan.episodes, -1, columns)[self._rows].reshape(-1, columns)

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
            self._next = following, self._thread.submit(self._load, following.split)
        self._held = pool, Sampler(pool.labels, self.plan.shape, window.class_weights)
        self.seconds_waited += time.perf_counter() - started
        return self._held

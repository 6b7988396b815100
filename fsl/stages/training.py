"""What the kinds that take optimiser steps share: batches, their fit, and the way into the loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
import torch

from fsl.config.recipe import Recipe
from fsl.data.augment import Augmentation
from fsl.data.episodes import EpisodeShape
from fsl.data.frozen import FeatureCache
from fsl.data.holes import most_bytes_per_image
from fsl.data.loader import BatchLoader, BatchPlan
from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.errors import UsageError
from fsl.limits import MOST_PIXELS_IN_A_STEP, MOST_QUERIES_IN_A_STEP, MOST_STEPS, Count, ImageSize
from fsl.reports import Score
from fsl.stages.base import Outcome, Stage, Workload
from fsl.stages.worker import Worker
from fsl.storage import Location
from fsl.training.loop import Loop
from fsl.training.objective import Objective
from fsl.training.schedules import Optimisation
from fsl.training.stepping import GpuSettings


class TrainingStage(Optimisation, Stage):
    batch: Count
    """Over all workers: episodes in an episodic stage, and otherwise images."""
    image_size: ImageSize | None = None
    """Train on smaller images than the recipe's, for speed."""
    augment: Augmentation = Augmentation()

    def batch_plan(self, recipe: Recipe) -> BatchPlan:
        # Erasing moves no other stage's seed, so a control without it meets the same episodes.
        position = self.makes_model * sum(stage.makes_model for stage in recipe.before(self.name))
        return BatchPlan(
            # A lone image is an episode of one class, with one query and no support.
            shape=EpisodeShape(way=1, shot=0, queries=1),
            episodes=self.batch,
            rotations=1,
            augmentation=self.augment,
            image_size=self.image_size or recipe.image_size,
            steps=self.steps,
            seed=int(np.random.SeedSequence([recipe.seed, position]).generate_state(1)[0]),
        )

    def check(self, recipe: Recipe) -> None:
        plan = self.batch_plan(recipe)
        pixels, queries = plan.images_per_step * plan.image_size**2, plan.roles_per_step
        if pixels > MOST_PIXELS_IN_A_STEP or queries > MOST_QUERIES_IN_A_STEP:
            raise ValueError(
                f"a step of {self.name} has {pixels:,} pixels and {queries:,} queries, and the "
                f"limits are {MOST_PIXELS_IN_A_STEP:,} and {MOST_QUERIES_IN_A_STEP:,}. Lower "
                f"{self.name}.batch"
            )

    def fit_to_budget(self, budget: float) -> Self:
        if self.steps * budget > MOST_STEPS:
            raise UsageError(
                f"--budget {budget:g} takes {self.name} past the limit of {MOST_STEPS:,} steps."
            )
        # Validation shrinks too, or it would be most of a short run. But plateaus count rounds.
        share = 1 if self.schedule == "plateau" else min(1, budget)
        validations = math.ceil(self.validations * share)
        return self.replace(steps=max(1, round(self.steps * budget)), validations=validations)

    def fit_to_world_size(self, world_size: int, notes: list[str], format1: bool) -> Self:
        """Raise the batch to a multiple of the workers, keeping the product of steps and rate."""
        batch = math.ceil(self.batch / world_size) * world_size
        if (ratio := batch / self.batch) == 1:
            return self
        # Not by the ratio itself: with as many images in fewer steps, a run lost 1.5 points.
        gain = fewer = math.sqrt(ratio)
        if format1:
            gain, fewer = ratio if self.optimizer == "sgd" else gain, ratio
        steps = max(1, round(self.steps / fewer))
        changes = {"batch": batch, "steps": steps, "lr": self.lr * gain}
        changes |= {"head_lr": self.head_lr * gain} if self.head_lr else {}
        notes.append(
            f"Raised {self.name}.batch from {self.batch} to {batch} for {world_size} workers, "
            f"with {steps} steps at a rate of {changes['lr']:.3g}."
        )
        return self.replace(**changes)

    def key_settings(self, recipe: Recipe, train: Split, val: Split) -> dict[str, object]:
        plan = self.batch_plan(recipe)
        resolved_elsewhere = {"start", "head", "erased", "k", "copies", "queries"}
        return {
            "stage": self.model_dump(mode="json", exclude=resolved_elsewhere),
            "episode": vars(plan.shape),
            "copies": plan.copies and vars(plan.copies),
            "seed": plan.seed,
            **recipe.model_dump(include={"image_size", "framing", "precision"}),
            "pool_gb": recipe.pool_gb if self.may_stream(recipe, train) else None,
            "shards": {"train": train.checksums, "val": val.checksums},
        }

    def may_stream(self, recipe: Recipe, train: Split) -> bool:
        """If not, it draws the same batches from any larger pool."""
        return True

    def workload(self, recipe: Recipe, train: Split, val: Split) -> Workload:
        return Workload(
            self.steps * self.batch_plan(recipe).images_per_step, self.steps, self.batch
        )

    @contextmanager
    def seeded(self, recipe: Recipe) -> Iterator[None]:
        """For building its network, with the same weights on every rank."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.batch_plan(recipe).seed)
            yield

    def loader(self, worker: Worker, objective: Objective, split: Split) -> BatchLoader:
        size, hardware, budget = worker.recipe.image_size, worker.hardware, worker.recipe.pool_gb
        feature_bytes = 0
        if encode := objective.encoder():
            blank = torch.zeros(1, size, size, 3, dtype=torch.uint8, device=hardware.device)
            with torch.no_grad(), hardware.autocast():
                feature_bytes = encode(blank).nbytes
        capacity = pool_capacity(worker.recipe, split, feature_bytes)
        load: Callable[[Split], Pool] = partial(
            worker.pools.train.get, size=size, objective=objective, hardware=hardware
        )
        if split.images > capacity:
            worker.pools.train.clear()
            load = partial(load_pool, image_size=size, hardware=hardware)
            if encode:
                capacity = int(budget * 1e9 / feature_bytes)
                load = FeatureCache(size, encode, hardware).load
        return BatchLoader(split, objective.plan, load, capacity, hardware.device, worker.group)

    def fit(
        self,
        worker: Worker,
        objective: Objective,
        loader: BatchLoader,
        validate: Callable[[], Score] | None,
        checkpoint: Location,
        gpu: GpuSettings,
    ) -> Outcome:
        progress = Loop(
            self.name,
            objective,
            loader,
            self,
            validate,
            checkpoint,
            worker.events,
            worker.hardware,
            worker.group,
            gpu,
            worker.on_validation,
        ).run()
        rate = progress.step * objective.plan.images_per_step / progress.step_seconds
        return Outcome(rate, progress.cpu_seconds, progress.best if validate else None)


def pool_capacity(recipe: Recipe, split: Split, feature_bytes: int = 0) -> int:
    """The images that fit `pool_gb`, with their holes and with features of that size."""
    size = recipe.image_size
    image_bytes = 3 * size**2 + most_bytes_per_image(split, size) + feature_bytes
    return int(recipe.pool_gb * 1e9 / image_bytes)

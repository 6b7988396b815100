"""What the stages on one worker share: images in memory, batches, and the way into the loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from fsl.data.feed import BatchPlan, Feed
from fsl.data.frozen import FeatureCache
from fsl.data.holes import most_bytes_per_image
from fsl.data.leaks import TrainedOn
from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.hardware import Hardware
from fsl.pipeline.kept import Pools
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.stage_settings import EpisodicStage, InpainterStage
from fsl.reports import Score
from fsl.storage import Location
from fsl.team import Team
from fsl.training.events import EventWriter
from fsl.training.loop import Loop
from fsl.training.objective import Objective
from fsl.training.stepping import GpuSettings


@dataclass
class Workshop:
    """It has no test split, so no stage can see one."""

    recipe: Recipe
    train: Split
    val: Split
    hardware: Hardware
    team: Team
    events: EventWriter
    pools: Pools = field(default_factory=Pools)
    trained_on: TrainedOn | None = None

    def __post_init__(self) -> None:
        self.train, self.val = (
            replace(s, framing=self.recipe.framing) for s in (self.train, self.val)
        )

    @cached_property
    def validation_split(self) -> Split:
        return self.val.sample(self.recipe.validation.images, self.recipe.way, self.recipe.shot)

    def validation_pool(self, objective: Objective) -> Pool:
        size = self.recipe.image_size
        return self.pools.validation.get(self.validation_split, size, objective, self.hardware)

    def load(self, split: Split) -> Pool:
        return load_pool(split, self.recipe.image_size, self.hardware)

    def plan(self, name: str) -> BatchPlan:
        recipe = self.recipe
        stage, shape = recipe.training_stages[name], recipe.shape_of(name)
        rotates = isinstance(stage, EpisodicStage) and stage.rotate_roles
        # Erasing moves no other stage's seed, so a control without it meets the same episodes.
        position = list(recipe.model_stages).index(name) if name in recipe.model_stages else 0
        return BatchPlan(
            shape=shape,
            episodes=stage.batch,
            rotations=shape.shot + shape.queries if rotates else 1,
            augmentation=stage.augment,
            image_size=stage.image_size or recipe.image_size,
            steps=stage.steps,
            seed=int(np.random.SeedSequence([recipe.seed, position]).generate_state(1)[0]),
            copies=recipe.copies_of(name),
            sub_episodes=recipe.sub_episodes_of(name),
        )

    @contextmanager
    def seeded(self, name: str) -> Iterator[None]:
        """For building a stage's network, with the same weights on every worker."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.plan(name).seed)
            yield

    def training_inputs(self, name: str) -> dict[str, Any]:
        """What every training stage's output depends on, besides the code and its start."""
        recipe = self.recipe
        resolved_elsewhere = {"start", "head", "erased", "k", "copies", "queries"}
        return {
            "stage": recipe.stages[name].model_dump(mode="json", exclude=resolved_elsewhere),
            "episode": vars(recipe.shape_of(name)),
            "seed": self.plan(name).seed,
            **recipe.model_dump(include={"image_size", "precision", "pool_gb"}),
            **recipe.framing_key,
            "shards": {"train": self.train.checksums, "val": self.validation_split.checksums},
        }

    def feed(self, objective: Objective, split: Split, feature_bytes: int = 0) -> Feed:
        size = self.recipe.image_size
        image_bytes = 3 * size**2 + most_bytes_per_image(split, size) + feature_bytes
        capacity = int(self.recipe.pool_gb * 1e9 / image_bytes)
        load: Callable[[Split], Pool] = partial(
            self.pools.train.get, size=size, objective=objective, hardware=self.hardware
        )
        if split.images > capacity:
            self.pools.train.clear()
            load = self.load
            if encode := objective.encoder():
                capacity = int(self.recipe.pool_gb * 1e9 / feature_bytes)
                load = FeatureCache(size, encode, self.hardware).load
        return Feed(split, objective.plan, load, capacity, self.hardware.device, self.team)

    def fit(
        self,
        name: str,
        objective: Objective,
        feed: Feed,
        validate: Callable[[], Score] | None,
        checkpoint: Location,
    ) -> dict[str, Any]:
        """Train the objective's model. Returns fields of the stage's record."""
        stage = self.recipe.training_stages[name]
        # Finding edges waits for the CPU, which neither a graph nor the compiler can hold.
        gpu = GpuSettings(graph=False) if isinstance(stage, InpainterStage) else self.recipe.gpu
        progress = Loop(
            name,
            objective,
            feed,
            stage,
            validate,
            checkpoint,
            self.events,
            self.hardware,
            self.team,
            gpu,
        ).run()
        images = progress.step * objective.plan.images_per_step
        return {
            "validation": progress.best if validate else None,
            "images_per_second": images / progress.step_seconds,
            "cpu_seconds": progress.cpu_seconds,
        }

"""One stage on one worker: its key, and how its parts are handed to the loop."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fsl.data.feed import BatchPlan, Feed
from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.evaluation.scoring import score_features, share_of
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.base import Method
from fsl.models.saving import load_model, read_card
from fsl.pipeline.fitting import dimensions
from fsl.pipeline.recipe import EpisodicStage, Recipe
from fsl.reports import Score
from fsl.storage import Location
from fsl.team import Team
from fsl.training.checkpoints import Progress
from fsl.training.events import EventWriter
from fsl.training.loop import Loop
from fsl.training.objective import Objective


@dataclass
class Workshop:
    """What a worker's stages share. It has no test split, so no stage can see one."""

    recipe: Recipe
    train: Split
    val: Split
    hardware: Hardware
    team: Team
    events: EventWriter

    @cached_property
    def validation_split(self) -> Split:
        return self.val.sample(self.recipe.validation.images, self.recipe.way, self.recipe.shot)

    @cached_property
    def _validation_pixels(self) -> Pool:
        return self.load(share_of(self.validation_split, self.team))

    @cached_property
    def _all_training_pixels(self) -> Pool:
        return self.load(self.train)

    def load(self, split: Split) -> Pool:
        return load_pool(split, self.recipe.image_size, self.hardware)

    def plan(self, name: str) -> BatchPlan:
        recipe = self.recipe
        stage, shape = recipe.stages[name], recipe.shape_of(name)
        rotates = isinstance(stage, EpisodicStage) and stage.rotate_roles
        position = list(recipe.stages).index(name)
        return BatchPlan(
            shape=shape,
            episodes=stage.batch,
            rotations=shape.shot + shape.queries if rotates else 1,
            augmentation=stage.augment,
            image_size=stage.image_size or recipe.image_size,
            steps=stage.steps,
            seed=int(np.random.SeedSequence([recipe.seed, position]).generate_state(1)[0]),
        )

    def inputs(self, name: str, start: Location | None) -> dict[str, Any]:
        """Everything that the stage's output depends on, besides the code."""
        recipe, plan = self.recipe, self.plan(name)
        return {
            "stage": recipe.stages[name].model_dump(mode="json", exclude={"start", "head"}),
            "model": recipe.model_of(name).model_dump(mode="json"),
            "start": read_card(start).weights_sha256 if start else None,
            "seed": plan.seed,
            "validation": recipe.protocol(recipe.validation.episodes).model_dump(),
            **recipe.model_dump(include={"image_size", "precision", "pool_gb"}),
            "shards": {"train": self.train.checksums, "val": self.validation_split.checksums},
        }

    def starting_model(self, name: str, start: Location | None) -> Method:
        """Weights from `start`: all, if it is the same network, and otherwise the backbone's."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.plan(name).seed)
            model = build(self.recipe.model_of(name), dimensions(self.recipe, self.train))
        if start:
            earlier = load_model(start)
            if _shapes(earlier) == _shapes(model):
                model.load_state_dict(earlier.state_dict())
            else:
                model.backbone.load_state_dict(earlier.backbone.state_dict())
        return model.to(self.hardware.device)

    def prepare(self, name: str, model: Method) -> tuple[Objective, Feed]:
        recipe, hardware = self.recipe, self.hardware
        objective = Objective(model, self.plan(name), recipe.stages[name].freeze_backbone)
        image_bytes = 3 * recipe.image_size**2
        if objective.frozen:
            image_bytes += math.prod(model.backbone.map_shape) * hardware.dtype.itemsize
        capacity = int(recipe.pool_gb * 1e9 / image_bytes)
        if self.train.images > capacity:
            vars(self).pop("_all_training_pixels", None)

        def load(part: Split) -> Pool:
            pixels = self._all_training_pixels if part is self.train else self.load(part)
            return objective.pool_of(pixels, hardware)

        return objective, Feed(
            self.train, objective.plan, load, capacity, hardware.device, self.team
        )

    def run(self, name: str, model: Method, checkpoint: Location) -> Progress:
        recipe, hardware, team = self.recipe, self.hardware, self.team
        stage = recipe.stages[name]
        objective, feed = self.prepare(name, model)
        validation = objective.pool_of(self._validation_pixels, hardware)
        protocol = recipe.protocol(recipe.validation.episodes)

        def validate() -> Score:
            features = validation.transformed(objective.embed, hardware)
            return Score.of(score_features(model, features, protocol, hardware, team))

        return Loop(
            name,
            objective,
            feed,
            stage,
            validate,
            checkpoint,
            self.events,
            hardware,
            team,
            recipe.gpu,
        ).run()


def _shapes(model: Method) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}

"""The typed recipe: a task, a model, and the stages that train it."""

import re
from collections.abc import Iterable
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fsl.config.stage import PREVIOUS, SCRATCH, AnyStageSettings, StageSettings
from fsl.data.images import Framing, Preprocessing
from fsl.data.manifest import Split
from fsl.evaluation.scoring import Protocol
from fsl.hardware import Precision
from fsl.limits import Count, EpisodeCount, ImageSize, Way
from fsl.models.backbones import is_pretrained
from fsl.models.methods import AnyMethodSettings
from fsl.models.methods.base import Dimensions
from fsl.records import Settings
from fsl.training.stepping import GpuSettings


class Validation(Settings):
    episodes: EpisodeCount = 600
    images: PositiveInt = 10_000
    """Only the first shards are used, up to about this many images."""


class Test(Settings):
    episodes: EpisodeCount = 2000


class Recipe(Settings):
    summary: str = ""
    data: str | None = None
    """Used when no --data is given."""
    way: Way = 5
    shot: Count = 1
    queries: Count = 15
    seed: NonNegativeInt = 0
    image_size: ImageSize = 84
    framing: Framing = "whole"
    precision: Precision = "auto"
    gpu: GpuSettings = GpuSettings()
    pool_gb: PositiveFloat = 2.0
    """A worker's memory for training images. A larger split is streamed in windows."""
    validation: Validation = Validation()
    test: Test = Test()
    model: AnyMethodSettings
    stages: dict[str, AnyStageSettings] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names, taken = list(self.stages), (PREVIOUS, SCRATCH, *type(self).model_fields)
        for position, (name, stage) in enumerate(self.stages.items()):
            if name in taken or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot name a stage. Use another plain word")
            if stage.start in names[position:]:
                raise ValueError(f"{name} starts from {stage.start}, which does not precede it")
            if stage.start in names and not self.stages[stage.start].makes_model:
                raise ValueError(f"{name} starts from {stage.start}, which trains no classifier")
            stage._name = name
        for stage in self.stages.values():
            stage.check(self)
        for episodes in (self.validation.episodes, self.test.episodes):
            self.protocol(episodes)
        return self

    @property
    def last_stage(self) -> StageSettings:
        return list(self.stages.values())[-1]

    def before(self, name: str) -> list[StageSettings]:
        """The stages that precede that one, the nearest first."""
        return list(self.stages.values())[: list(self.stages).index(name)][::-1]

    def after(self, name: str) -> list[StageSettings]:
        return list(self.stages.values())[list(self.stages).index(name) + 1 :]

    def resolve_start(self, start: str, before: str) -> str | None:
        """An earlier stage's name, a MODEL, or None for random weights."""
        if start != PREVIOUS:
            return None if start == SCRATCH else start
        published = self.model.backbone if is_pretrained(self.model.backbone) else None
        return next((stage.name for stage in self.before(before) if stage.makes_model), published)

    def protocol(self, episodes: int) -> Protocol:
        return Protocol(way=self.way, shot=self.shot, queries=self.queries, episodes=episodes)

    def dimensions(self, train: Split) -> Dimensions:
        reading = Preprocessing(framing=self.framing, colour_profiles=True, ranges=train.ranges)
        return Dimensions(
            image_size=self.image_size,
            way=self.way,
            base_classes=len(train.classes),
            preprocessing=reading,
            as_published=True,
        )

    def with_stages(self, stages: Iterable[StageSettings]) -> Self:
        return self.model_copy(update={"stages": {stage.name: stage for stage in stages}})

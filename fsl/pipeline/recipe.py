"""The typed recipe: a task, a model, and the stages that train it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fsl.data.augment import Augmentation
from fsl.data.episodes import EpisodeShape
from fsl.evaluation.scoring import Protocol
from fsl.hardware import Precision
from fsl.models.methods import AnyMethodSettings
from fsl.models.methods.base import BackboneSettings, MethodSettings
from fsl.records import Settings
from fsl.training.schedules import Optimisation
from fsl.training.stepping import GpuSettings

PREVIOUS, SCRATCH = "previous", "scratch"

_METHOD_SETTINGS: TypeAdapter[MethodSettings] = TypeAdapter(AnyMethodSettings)


class _TrainingStage(Optimisation):
    start: str = PREVIOUS
    """`previous`, `scratch`, an earlier stage's name, or a model of the user's."""
    batch: PositiveInt
    """Over all workers: images when classifying, and otherwise episodes."""
    image_size: PositiveInt | None = None
    """Train on smaller images than the recipe's, for speed."""
    augment: Augmentation = Augmentation()
    freeze_backbone: bool = False
    """Each image then passes the backbone once, without augmentation."""


class ClassifyStage(_TrainingStage):
    kind: Literal["classify"]


class EpisodicStage(_TrainingStage):
    kind: Literal["episodic"]
    way: int | None = Field(None, ge=2)
    shot: PositiveInt | None = None
    queries: PositiveInt = 15
    rotate_roles: bool = False
    """Make shot + queries episodes of each embedded one, so that every image takes every role."""
    head: dict[str, Any] | None = None
    """Train the backbone under this method instead of the recipe's."""


Stage = ClassifyStage | EpisodicStage


class Validation(Settings):
    episodes: int = Field(600, ge=2)
    images: PositiveInt = 10_000
    """Only the first shards are used, up to about this many images."""


class Test(Settings):
    episodes: int = Field(2000, ge=2)


class Recipe(Settings):
    summary: str = ""
    data: str | None = None
    """Used when no --data is given."""
    way: int = Field(5, ge=2)
    shot: PositiveInt = 1
    queries: PositiveInt = 15
    seed: NonNegativeInt = 0
    image_size: PositiveInt = 84
    precision: Precision = "auto"
    gpu: GpuSettings = GpuSettings()
    pool_gb: PositiveFloat = 2.0
    """A worker's memory for training images. A larger split is streamed in windows."""
    validation: Validation = Validation()
    test: Test = Test()
    model: AnyMethodSettings
    stages: dict[str, Annotated[Stage, Field(discriminator="kind")]] = Field(min_length=1)

    @field_validator("stages")
    @classmethod
    def _check_stages(cls, stages: dict[str, Stage], info: ValidationInfo) -> dict[str, Stage]:
        names = list(stages)
        for position, (name, stage) in enumerate(stages.items()):
            taken = (PREVIOUS, SCRATCH, *cls.model_fields)
            if name in taken or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot name a stage. Use another plain word")
            if stage.start in names[position:]:
                raise ValueError(f"{name} starts from {stage.start}, which does not precede it")
        return stages

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        for name in self.stages:
            model, way = self.model_of(name), self.shape_of(name).way
            if model.tied_to_way and way != self.way:
                raise ValueError(
                    f"{model.method} is tied to its number of classes, so it cannot train "
                    f"{way}-way and be scored {self.way}-way. Leave {name}.way unset"
                )
        if self.model_of(self.last_stage) != self.model:
            raise ValueError(
                f"the last stage, {self.last_stage}, does not train {self.model.method}, whose "
                "head would stay untrained. End with an episodic stage that has no `head`"
            )
        return self

    @property
    def last_stage(self) -> str:
        return list(self.stages)[-1]

    def protocol(self, episodes: int) -> Protocol:
        return Protocol(way=self.way, shot=self.shot, queries=self.queries, episodes=episodes)

    def model_of(self, name: str) -> MethodSettings:
        """What a stage trains: the recipe's backbone, under the stage's head."""
        stage = self.stages[name]
        head = {"method": "classifier"} if isinstance(stage, ClassifyStage) else stage.head
        if head is None:
            return self.model
        backbone = self.model.model_dump(include=set(BackboneSettings.model_fields))
        return _METHOD_SETTINGS.validate_python(head | backbone)

    def shape_of(self, name: str) -> EpisodeShape:
        stage = self.stages[name]
        if isinstance(stage, ClassifyStage):
            # An image to classify is an episode of one class, with one query and no support.
            return EpisodeShape(way=1, shot=0, queries=1)
        return EpisodeShape(stage.way or self.way, stage.shot or self.shot, stage.queries)

    def start_of(self, name: str) -> str | None:
        """An earlier stage's name, a model of the user's, or None for random weights."""
        start, names = self.stages[name].start, list(self.stages)
        if start == PREVIOUS:
            return names[names.index(name) - 1] if name != names[0] else None
        return None if start == SCRATCH else start

    def with_stage(self, name: str, **changes: Any) -> "Recipe":
        stage = self.stages[name].model_copy(update=changes)
        return self.model_copy(update={"stages": self.stages | {name: stage}})

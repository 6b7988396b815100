"""The typed recipe: a task, a model, and the stages that train it."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fsl.data.cross_set import Copies
from fsl.data.episodes import EpisodeShape
from fsl.data.images import Framing
from fsl.data.sub_episodes import SubEpisodes
from fsl.evaluation.scoring import Protocol
from fsl.hardware import Precision
from fsl.limits import (
    MOST_PIXELS_IN_A_STEP,
    MOST_QUERIES_IN_A_STEP,
    Count,
    EpisodeCount,
    ImageSize,
    Way,
)
from fsl.models.backbones.pretrained import is_timm
from fsl.models.methods import AnyMethodSettings, parse_settings
from fsl.models.methods.base import BackboneSettings, MethodSettings
from fsl.pipeline.stage_settings import (
    EDGE_CONNECT,
    PREVIOUS,
    SCRATCH,
    EpisodicStage,
    EraseStage,
    InpainterStage,
    ModelStage,
    Stage,
    TrainingStage,
)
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
            if stage.start in names and not isinstance(stages[stage.start], ModelStage):
                raise ValueError(f"{name} starts from {stage.start}, which trains no classifier")
        return stages

    @model_validator(mode="after")
    def _check_erasing(self) -> Self:
        for name, stage in self.stages.items():
            if isinstance(stage, EpisodicStage):
                self._check_copies(name, stage)
            elif isinstance(stage, EraseStage | InpainterStage):
                start = self.start_of(name)
                is_ready = start not in list(self.stages)[list(self.stages).index(name) :]
                if not (start and is_ready and self._may_classify(start)):
                    raise ValueError(
                        f"{name} needs a classifier of the base classes. Set {name}.start to a "
                        "classify stage, or to a stage or model that has the global loss"
                    )
            if isinstance(stage, EraseStage) and name != self.last_stage:
                later = list(self.stages.values())[list(self.stages).index(name) :]
                if not any(isinstance(s, EpisodicStage) and not s.freeze_backbone for s in later):
                    raise ValueError(
                        f"erasing teaches the backbone, which no episodic stage after {name} "
                        "trains. Set episodic.freeze_backbone=false"
                    )
            trains_its_own = isinstance(stage, EraseStage) and stage.inpainter == EDGE_CONNECT
            if trains_its_own and not self.last_before(name, InpainterStage):
                raise ValueError(f"{name} needs a stage of kind inpainter before it")
        return self

    def _may_classify(self, start: str) -> bool:
        """A model of the user's is checked when it has been found."""
        return start not in self.stages or self.model_of(start).classifies

    def _check_copies(self, name: str, stage: EpisodicStage) -> None:
        erase = self._erase_before(name)
        if erase is None and (stage.erased not in (None, "none") or stage.k or stage.copies):
            raise ValueError(f"{name} has no erase stage before it. Add one with erase.k=8")
        if stage.freeze_backbone and stage.erased in ("cross-set", "same-set"):
            raise ValueError(f"erasing teaches the backbone. Set {name}.freeze_backbone=false")

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        for name in self.model_stages:
            model, drawn = self.model_of(name), self.sub_episodes_of(name)
            way = (drawn.shape if drawn else self.shape_of(name)).way
            if model.tied_to_way and way != self.way:
                raise ValueError(
                    f"{model.method} is tied to its number of classes, so it cannot train "
                    f"{way}-way and be scored {self.way}-way. Leave {name}.way unset, "
                    f"or set {name}.sub_episodes"
                )
        if self.last_stage in self.model_stages and self.model_of(self.last_stage) != self.model:
            raise ValueError(
                f"the last stage, {self.last_stage}, does not train {self.model.method}, whose "
                "head would stay untrained. End with an episodic stage that has no `head`"
            )
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for episodes in (self.validation.episodes, self.test.episodes):
            self.protocol(episodes)
        for name, stage in self.training_stages.items():
            shape, copies, drawn = (
                self.shape_of(name),
                self.copies_of(name),
                self.sub_episodes_of(name),
            )
            images = stage.batch * shape.images * (1 + (copies.count if copies else 0))
            queries = stage.batch * drawn.count * drawn.shape.images if drawn else images
            if isinstance(stage, EpisodicStage) and stage.rotate_roles:
                queries *= shape.shot + shape.queries
            pixels = images * (stage.image_size or self.image_size) ** 2
            if pixels > MOST_PIXELS_IN_A_STEP or queries > MOST_QUERIES_IN_A_STEP:
                raise ValueError(
                    f"a step of {name} has {pixels:,} pixels and {queries:,} queries, and the "
                    f"limits are {MOST_PIXELS_IN_A_STEP:,} and {MOST_QUERIES_IN_A_STEP:,}. Lower "
                    f"{name}.batch"
                )
        return self

    @property
    def framing_key(self) -> dict[str, str]:
        """For the identity of a run or stage. Format 1 had only the centre, and no key for it."""
        return {} if self.framing == "centre" else {"framing": self.framing}

    @property
    def last_stage(self) -> str:
        return list(self.stages)[-1]

    @property
    def training_stages(self) -> dict[str, TrainingStage]:
        return {name: s for name, s in self.stages.items() if isinstance(s, TrainingStage)}

    @property
    def model_stages(self) -> dict[str, ModelStage]:
        return {name: s for name, s in self.stages.items() if isinstance(s, ModelStage)}

    @property
    def outside_starts(self) -> list[str]:
        """The models of the user's that stages start from."""
        starts = dict.fromkeys(map(self.start_of, self.stages))
        return [start for start in starts if start and start not in self.stages]

    def last_before(self, name: str, kind: type) -> str | None:
        earlier = list(self.stages)[: list(self.stages).index(name)]
        return next((n for n in reversed(earlier) if isinstance(self.stages[n], kind)), None)

    def protocol(self, episodes: int) -> Protocol:
        return Protocol(way=self.way, shot=self.shot, queries=self.queries, episodes=episodes)

    def validation_of(self, name: str) -> Protocol:
        shot = self.model_stages[name].validation_shot
        # The last stage's validation is the run's.
        shot = min(shot, self.shot) if shot and name != self.last_stage else self.shot
        return self.protocol(self.validation.episodes).model_copy(update={"shot": shot})

    def model_of(self, name: str) -> MethodSettings:
        """What a stage trains: the recipe's backbone, under the stage's head."""
        stage = self.stages[name]
        head = stage.head if isinstance(stage, EpisodicStage) else {"method": "classifier"}
        if head is None:
            return self.model
        backbone = self.model.model_dump(include=set(BackboneSettings.model_fields))
        settings: MethodSettings = parse_settings(head | backbone)
        return settings

    def shape_of(self, name: str) -> EpisodeShape:
        stage = self.stages[name]
        if not isinstance(stage, EpisodicStage):
            # A lone image is an episode of one class, with one query and no support.
            return EpisodeShape(way=1, shot=0, queries=1)
        shot, queries = stage.shot or self.shot, stage.queries
        if stage.erased == "more-queries" and (copies := self._offered_copies(name, stage)):
            queries += shot * copies.count
        return EpisodeShape(stage.way or self.way, shot, queries)

    def sub_episodes_of(self, name: str) -> SubEpisodes | None:
        stage, wide = self.stages[name], self.shape_of(name)
        if not (isinstance(stage, EpisodicStage) and stage.sub_episodes):
            return None
        shape = EpisodeShape(min(self.way, wide.way), wide.shot, queries=1)
        return SubEpisodes(stage.sub_episodes, shape, stage.mixed_shots)

    def copies_of(self, name: str) -> Copies | None:
        """The erased copies that join a stage's queries."""
        stage = self.stages[name]
        if not isinstance(stage, EpisodicStage) or stage.freeze_backbone:
            return None
        return (
            None if stage.erased in ("none", "more-queries") else self._offered_copies(name, stage)
        )

    def _offered_copies(self, name: str, stage: EpisodicStage) -> Copies | None:
        erase = self._erase_before(name)
        if erase is None:
            return None
        # Limits, and not demands, so that a search may vary erase.k alone.
        ranks = min(erase.k, stage.k or erase.k)
        return Copies(min(ranks, stage.copies or ranks), ranks, stage.erased == "same-set")

    def _erase_before(self, name: str) -> EraseStage | None:
        stage = self.stages.get(self.last_before(name, EraseStage) or "")
        return stage if isinstance(stage, EraseStage) else None

    def start_of(self, name: str) -> str | None:
        """An earlier stage's name, a MODEL, or None for random weights."""
        start, names = self.stages[name].start, list(self.stages)
        if start == PREVIOUS and isinstance(self.stages[name], InpainterStage):
            # It practises on the holes that it will have to fill.
            for later in names[names.index(name) :]:
                if isinstance(self.stages[later], EraseStage):
                    start = self.stages[later].start
                    break
        if start == PREVIOUS:
            published = self.model.backbone if is_timm(self.model.backbone) else None
            return self.last_before(name, ModelStage) or published
        return None if start == SCRATCH else start

    def with_stage(self, name: str, **changes: Any) -> "Recipe":
        stage = self.stages[name].model_copy(update=changes)
        return self.model_copy(update={"stages": self.stages | {name: stage}})

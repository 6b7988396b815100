"""The kinds of stage, and their keys."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from fsl.data.augment import Augmentation
from fsl.erasing.masks import THRESHOLD
from fsl.errors import suggest
from fsl.limits import Count, ImageSize, Steps, Way
from fsl.records import Settings
from fsl.training.schedules import Optimisation

PREVIOUS, SCRATCH = "previous", "scratch"
EDGE_CONNECT = "edge-connect"

_INPAINTERS = ("zero", "telea", EDGE_CONNECT)


class TrainingStage(Optimisation):
    start: str = PREVIOUS
    """`previous`, `scratch`, an earlier stage's name, or a model of the user's."""
    batch: Count
    """Over all workers: episodes in an episodic stage, and otherwise images."""
    image_size: ImageSize | None = None
    """Train on smaller images than the recipe's, for speed."""
    augment: Augmentation = Augmentation()


class ModelStage(TrainingStage):
    """Its output is a few-shot classifier."""

    freeze_backbone: bool = False
    """Each image then passes the backbone once, without augmentation."""
    validation_shot: Count | None = None
    """Before the last stage: at most this many, so that runs at any shot share the stage."""


class ClassifyStage(ModelStage):
    kind: Literal["classify"]


class EpisodicStage(ModelStage):
    kind: Literal["episodic"]
    way: Way | None = None
    shot: Count | None = None
    queries: Count = 15
    rotate_roles: bool = False
    """Make shot + queries episodes of each embedded one, so that every image takes every role."""
    sub_episodes: Count | None = None
    """Instead, draw this many of the recipe's way from each embedded one, with a query a class."""
    mixed_shots: bool = False
    """Each of those has its own number of shots, up to `shot`."""
    head: dict[str, Any] | None = None
    """Train the backbone under this method instead of the recipe's."""
    erased: Literal["cross-set", "same-set", "more-queries", "none"] | None = None
    """What joins the queries. If unset: `cross-set` after an erase stage, unless frozen."""
    k: Count | None = None
    """Use at most this many first ranks of the erase stage's."""
    copies: Count | None = None
    """At most this many of each support image in a step, drawn from those ranks. If unset, all."""

    @model_validator(mode="after")
    def _check_sharing(self) -> Self:
        if self.sub_episodes and self.rotate_roles:
            raise ValueError("give sub_episodes or rotate_roles, and not both")
        if self.mixed_shots and not self.sub_episodes:
            raise ValueError("mixed_shots needs sub_episodes")
        return self


class InpainterStage(TrainingStage):
    """Trains EdgeConnect. It starts from the classifier that cuts the holes."""

    kind: Literal["inpainter"]
    width: int = Field(8, ge=1, le=256)
    """The published network's is 64."""
    steps: Steps = 4000
    batch: Count = 16
    optimizer: Literal["sgd", "adam"] = "adam"
    lr: PositiveFloat = 0.002
    momentum: float = Field(0.5, gt=0, lt=1)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "step"] = "cosine"


class EraseStage(Settings):
    kind: Literal["erase"]
    start: str = PREVIOUS
    """The classifier whose activation maps cut the holes."""
    k: Count = 8
    threshold: float = Field(THRESHOLD, gt=0, lt=1)
    inpainter: str = "telea"

    @field_validator("inpainter")
    @classmethod
    def _exists(cls, name: str) -> str:
        if name not in _INPAINTERS and not name.lower().endswith(".onnx"):
            hint = suggest(name, [*_INPAINTERS, "FILE.onnx"])
            raise ValueError(f"there is no inpainter {name}. {hint}")
        return name

    @property
    def onnx_file(self) -> str | None:
        return None if self.inpainter in _INPAINTERS else self.inpainter


Stage = ClassifyStage | EpisodicStage | InpainterStage | EraseStage

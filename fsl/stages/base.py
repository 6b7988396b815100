"""The protocol of a stage: its settings, what it needs, its key, and how it runs."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from fsl.config.recipe import Recipe
from fsl.config.stage import StageSettings
from fsl.data.manifest import Split
from fsl.reports import Score
from fsl.stages.worker import Worker
from fsl.storage import Location

Inputs = dict[str, Location]
"""What `needs` names, by the same roles."""


class Outcome(NamedTuple):
    images_per_second: float
    cpu_seconds: float
    validation: Score | None = None
    measures: dict[str, float] | None = None


class Workload(NamedTuple):
    """For estimates of time."""

    images: int
    """At the stage's `images_per_second`."""
    steps: int = 0
    batch: int | None = None
    """What workers can share of a step."""
    flops: int = 0
    """In all its steps."""
    weights: int = 0
    """Those whose gradients workers exchange."""
    embedded: int = 0
    """Images that pass its model outside of steps."""
    episodes: int = 0
    """In all its validations."""


class Stage(StageSettings, ABC):
    artifacts: ClassVar[tuple[str, ...]]
    """The files of its output that MLflow keeps too."""

    @abstractmethod
    def key_settings(self, recipe: Recipe, train: Split, val: Split) -> dict[str, object]:
        """All that its output depends on, besides its inputs and its code."""

    def modules(self, recipe: Recipe) -> list[str]:
        """Those that compute its output. Its code is they and what they import."""
        return [type(self).__module__]

    def check_inputs(self, recipe: Recipe, train: Split, inputs: Inputs) -> None:
        """Refuse those of the user's models and files that it cannot use."""

    @abstractmethod
    def run(
        self, worker: Worker, inputs: Inputs, output: Location, checkpoint: Location
    ) -> Outcome:
        """On every rank. It fills `output`, and goes on from `checkpoint` if there is one."""

    @abstractmethod
    def is_intact(self, output: Location) -> bool: ...

    @abstractmethod
    def describe(self, outcome: Outcome) -> str:
        """For the user, in a few words."""

    @abstractmethod
    def workload(self, recipe: Recipe, train: Split, val: Split) -> Workload: ...

"""What workers tell the driver, as numbered files on the run's storage.

Workers never talk to MLflow. Files reach a driver on another node, outlive a killed driver, and
wait for a tracking server that is away.
"""

import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from fsl.evaluation.example import ExampleClass
from fsl.models.saving import FILES
from fsl.records import Record, Settings
from fsl.storage import Location

# The pause grows with the pages, or a day's run would leave 86,000 for a resumed driver to read.
_SHORTEST_PAUSE, _PAUSE_PER_PAGE, _LONGEST_PAUSE = 1.0, 0.02, 20.0


class Activity(Settings):
    """What the workers are doing now."""

    kind: Literal["activity"] = "activity"
    text: str
    done: int = 0
    total: int | None = None


class Note(Settings):
    """Something that the user should know."""

    kind: Literal["note"] = "note"
    text: str


class StageStarted(Settings):
    kind: Literal["stage-started"] = "stage-started"
    stage: str
    output: str
    """Its folder within the storage, which identifies it."""
    settings: dict[str, Any]


class StageFinished(Settings):
    kind: Literal["stage-finished"] = "stage-finished"
    stage: str
    output: str
    reused: bool
    summary: dict[str, float]
    text: str = ""
    """What came of it, for the user."""
    files: tuple[str, ...] = FILES
    """Those in its folder that MLflow should hold too."""


class Metrics(Settings):
    kind: Literal["metrics"] = "metrics"
    stage: str
    step: int
    values: dict[str, float]
    time: float = Field(default_factory=time.time)


class Example(Settings):
    kind: Literal["example"] = "example"
    classes: list[ExampleClass]


Event = Activity | Note | StageStarted | StageFinished | Metrics | Example


class _Page(Record):
    events: list[Annotated[Event, Field(discriminator="kind")]]


def _page(folder: Location, number: int) -> Location:
    return folder / f"{number:08d}.json"


class EventWriter:
    """Appends after whatever an earlier attempt wrote. Without a folder, it discards."""

    def __init__(self, folder: Location | None) -> None:
        self._folder = folder
        self._pages = sum(name.endswith(".json") for name in folder.sizes()) if folder else 0
        self._pending: list[Event] = []
        self._written_at = time.monotonic()

    @property
    def due(self) -> bool:
        pause = min(_SHORTEST_PAUSE + _PAUSE_PER_PAGE * self._pages, _LONGEST_PAUSE)
        return time.monotonic() - self._written_at > pause

    def add(self, event: Event) -> None:
        """Keep the event for the next write."""
        self._pending.append(event)

    def note(self, text: str) -> None:
        self.send(Note(text=text))

    def send(self, *events: Event) -> None:
        """Write these, after those that were kept."""
        page, self._pending = _Page(events=[*self._pending, *events]), []
        if self._folder and page.events:
            page.store(_page(self._folder, self._pages))
            self._pages += 1
        self._written_at = time.monotonic()


class EventReader:
    def __init__(self, folder: Location) -> None:
        self._folder, self._pages = folder, 0

    def new_events(self) -> Iterator[Event]:
        while page := _Page.load(_page(self._folder, self._pages)):
            yield from page.events
            self._pages += 1

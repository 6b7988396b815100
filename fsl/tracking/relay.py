"""Copying workers' events to MLflow, in the background and through a server's absence."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mlflow.exceptions import MlflowException

from fsl.errors import FslError
from fsl.evaluation.sheets import Sheet
from fsl.listener import Listener
from fsl.pipeline.erase_stages import SHEET
from fsl.pipeline.runs import Run
from fsl.tracking.entry import Entry, Point
from fsl.tracking.figures import draw_episode, draw_sheet
from fsl.tracking.store import Store, tracking_uri
from fsl.training.events import (
    Activity,
    Event,
    EventReader,
    Example,
    Metrics,
    Note,
    StageFinished,
    StageStarted,
)

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_OF_PATIENCE = 900


class Relay:
    """One run's events. Stages get MLflow runs of their own, unless `with_stages` is off."""

    def __init__(self, store: Store, run: Run, with_stages: bool = True) -> None:
        self._store, self._storage, self._with_stages = store, run.storage, with_stages
        self._stages: dict[str, Entry] = {}
        self._reader = EventReader(run.events)
        self._unlogged: list[Event] = []

    def read(self) -> list[Event]:
        """The first call gives an earlier start's too, in case its driver died before copying."""
        known = len(self._unlogged)
        for event in self._reader.new_events():
            self._unlogged.append(event)
        return self._unlogged[known:]

    def log(self, entry: Entry | None, prefix: str = "", illustrate: bool = True) -> None:
        """What was read. An event is dropped only once MLflow has it."""
        while self._unlogged:
            stretch = [
                *itertools.takewhile(lambda e: isinstance(e, Metrics | Activity), self._unlogged)
            ]
            if points := [event for event in stretch if isinstance(event, Metrics)]:
                self._log_curves(points, entry, prefix)
            elif not stretch:
                self._log(self._unlogged[0], entry, prefix, illustrate)
            del self._unlogged[: len(stretch) or 1]

    def abandon(self, error: BaseException) -> None:
        for stage in self._stages.values():
            if not stage.is_finished:
                stage.end(error)

    def _log_curves(self, points: list[Metrics], entry: Entry | None, prefix: str) -> None:
        name = points[0].stage
        if stage := self._stages.get(name):
            stage.log_points(Point(p.values, p.step, p.time) for p in points)
        if entry:
            entry.log_points(Point(_under(prefix + name, p.values), p.step, p.time) for p in points)

    def _log(self, event: Event, entry: Entry | None, prefix: str, illustrate: bool) -> None:
        store = self._store
        match event:
            case StageStarted(stage=name, output=output) if self._with_stages:
                run = store.find_or_create(store.stages, self._storage / output, name)
                self._stages[name] = stage = Entry(store.client, run)
                if not stage.is_finished:
                    stage.begin()
                    stage.describe(event.settings)
                    stage.tag({"fsl.trained_in": entry.id} if entry else {})
                if entry and not prefix:
                    entry.tag({f"fsl.stage.{name}": stage.id})
            case StageFinished(stage=name, output=output):
                folder, own = self._storage / output, self._stages.get(name)
                unfinished = [own] if own and not own.is_finished else []
                shown_in = unfinished + ([entry] if entry and illustrate else [])
                if shown_in and (sheet := Sheet.load(folder / SHEET)):
                    picture = draw_sheet(sheet)
                    for each in shown_in:
                        each.log_picture(name, picture)
                for stage in unfinished:
                    stage.log(event.summary)
                    store.log_output(stage.id, folder, event.files)
                    stage.end()
                if (
                    entry
                    and f"fsl.stage.{name}" not in entry.tags
                    and (found := store.find(store.stages, folder))
                ):
                    entry.tag({f"fsl.stage.{name}": found.info.run_id})
                if entry:
                    entry.log(_under(prefix + name, event.summary))
            case Note(text=text) if entry:
                entry.tag({"fsl.note": text})
            case Example() if entry:
                entry.log_picture("episode", draw_episode(event.classes))


def _under(folder: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{folder}/{key}": value for key, value in values.items()}


def announce(events: list[Event], listener: Listener) -> None:
    for event in events:
        if isinstance(event, Activity):
            listener.activity(event.text, event.done, event.total)
        elif isinstance(event, Note):
            listener.note(event.text)
        elif isinstance(event, StageFinished):
            how = "reused" if event.reused else "finished"
            listener.note(f"Stage {event.stage} {how}: {_outcome(event.summary)}.")


def _outcome(summary: dict[str, float]) -> str:
    if "hole_share" in summary:
        return f"{summary['k']:.0f} copies an image, with holes of {summary['hole_share']:.0%}"
    if "val_hole_error" in summary:
        ours, plain = summary["val_hole_error"], summary["val_mean_colour_error"]
        return f"an error of {ours:.3f} in validation holes, where the mean colour has {plain:.3f}"
    return f"{summary['best_val_accuracy']:.1%} ± {summary['best_val_ci95']:.1%} on validation"


@contextmanager
def following(
    entry: Entry,
    catch_up: Callable[[], None],
    conclude: Callable[[], None],
    abandon: Callable[[BaseException], None],
    listener: Listener,
) -> Iterator[None]:
    """Keep MLflow up to date while the block runs. The entry's status tells how it ended."""
    with entry.running():
        try:
            with _in_background(catch_up):
                yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                listener.note("Stopped. The same command, without --fresh, resumes.")
            # If the store is what failed, the first error is still the one to report.
            with suppress(Exception):
                catch_up()
            with suppress(Exception):
                abandon(error)
            raise
        _patiently([catch_up, conclude, entry.end], listener)


@contextmanager
def _in_background(act: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            # Events wait for the next look. If the last one fails too, that is raised.
            with suppress(Exception):
                act()

    thread = threading.Thread(target=repeat, name="fsl-relay", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _patiently(acts: list[Callable[[], None]], listener: Listener) -> None:
    deadline = None
    while acts:
        try:
            acts[0]()
            acts = acts[1:]
        except MlflowException as error:
            # Nothing comes back by itself to a store that is a file.
            if error.get_http_status_code() < 500 or tracking_uri().startswith("sqlite:"):
                raise
            if deadline is None:
                deadline = time.monotonic() + _SECONDS_OF_PATIENCE
                listener.note("The work is done and stored. Waiting for MLflow, which is away.")
            if time.monotonic() > deadline:
                raise FslError(
                    f"MLflow is still away: {error.message}\nThe same command completes its record."
                ) from error
            time.sleep(4 * _SECONDS_BETWEEN_LOOKS)

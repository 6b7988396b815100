"""Copying one run's events to MLflow, where each stage is a run of its own too."""

import itertools

from fsl.evaluation.sheets import SHEET, Sheet
from fsl.listener import Listener
from fsl.stages.runs import Run
from fsl.tracking.logger import Point, RunLogger
from fsl.tracking.markdown import escaped, facts, link
from fsl.tracking.store import Store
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


class EventLogger:
    def __init__(self, store: Store, run: Run, with_stages: bool = True) -> None:
        self._store, self._storage, self._with_stages = store, run.storage, with_stages
        self._stages: dict[str, RunLogger] = {}
        self._reader = EventReader(run.events)
        self._unlogged: list[Event] = []
        self.stage_lines: dict[str, str] = {}
        """For a description: what came of each stage, and a link to its run."""

    def read(self) -> list[Event]:
        """The first call gives an earlier start's too, in case its driver died before copying."""
        known = len(self._unlogged)
        for event in self._reader.new_events():
            self._unlogged.append(event)
        return self._unlogged[known:]

    def log(self, run: RunLogger | None, prefix: str = "", illustrate: bool = True) -> None:
        """What was read. An event is dropped only once MLflow has it."""
        while self._unlogged:
            stretch = [
                *itertools.takewhile(lambda e: isinstance(e, Metrics | Activity), self._unlogged)
            ]
            if points := [event for event in stretch if isinstance(event, Metrics)]:
                self._log_curves(points, run, prefix)
            match None if stretch else self._unlogged[0]:
                case StageStarted() as event if self._with_stages:
                    self._start_stage(event, run)
                case StageFinished() as event if self._with_stages:
                    self._finish_stage(event, run, illustrate)
                case Note(text=text) if run:
                    run.tag({"fsl.note": text})
                case Example(classes=classes) if run:
                    from fsl.tracking.figures import draw_episode

                    run.log_picture("episode", draw_episode(classes))
            del self._unlogged[: len(stretch) or 1]

    def abandon(self, error: BaseException) -> None:
        for stage in self._stages.values():
            if not stage.is_finished:
                stage.end(error)

    def _log_curves(self, points: list[Metrics], run: RunLogger | None, prefix: str) -> None:
        name = points[0].stage
        if stage := self._stages.get(name):
            stage.log_points(Point(p.values, p.step, p.time) for p in points)
        if run:
            run.log_points(
                Point(
                    {_under(prefix + name, key): v for key, v in p.values.items()}, p.step, p.time
                )
                for p in points
            )

    def _start_stage(self, event: StageStarted, run: RunLogger | None) -> None:
        name, store = event.stage, self._store
        stage = store.logger(store.stages, self._storage / event.output, name)
        if (
            (earlier := self._stages.get(name))
            and earlier.id != stage.id
            and not earlier.is_finished
        ):
            earlier.end(KeyboardInterrupt())
        self._stages[name] = stage
        if not stage.is_finished:
            stage.begin()
            stage.log_params(event.settings)
            stage.tag({"fsl.trained_in": run.id} if run else {})
        self._link(name, stage.id, "running", run)

    def _finish_stage(self, event: StageFinished, run: RunLogger | None, illustrate: bool) -> None:
        name, store, folder = event.stage, self._store, self._storage / event.output
        stage = self._stages.get(name)
        unfinished = [stage] if stage and not stage.is_finished else []
        shown_in = unfinished + ([run] if run and illustrate else [])
        if shown_in and (sheet := Sheet.load(folder / SHEET)):
            from fsl.tracking.figures import draw_sheet

            picture = draw_sheet(sheet)
            for each in shown_in:
                each.log_picture(name, picture)
        for each in unfinished:
            each.log(event.summary)
            store.log_output(each, folder, event.files)
            made_in = run and link(run.name, run.experiment, run.id)
            lines = facts({"Result": escaped(event.text), "Made in": made_in})
            each.describe([f"The stage {escaped(name)}, which other runs may reuse.", lines])
            each.end()
        if found := store.find(store.stages, folder):
            outcome = ("reused, " if event.reused else "") + event.text
            self._link(name, found.info.run_id, outcome.strip(", "), run)

    def _link(self, name: str, stage_id: str, outcome: str, run: RunLogger | None) -> None:
        own = link("its run", self._store.stages, stage_id)
        files = link("its files", self._store.stages, stage_id, "artifacts")
        self.stage_lines[f"Stage {name}"] = f"{escaped(outcome)}. See {own} and {files}"
        if run:
            run.tag({f"fsl.stage.{name}": stage_id})


def _under(section: str, key: str) -> str:
    """MLflow has a tab for the keys that begin with `system/`."""
    kind, slash, name = key.rpartition("/")
    return f"{kind}{slash}{section}/{name}"


def announce(events: list[Event], listener: Listener) -> None:
    for event in events:
        if isinstance(event, Activity):
            listener.activity(event.text, event.done, event.total)
        elif isinstance(event, Note):
            listener.note(event.text)
        elif isinstance(event, StageFinished):
            listener.note(
                f"Stage {event.stage} {'reused' if event.reused else 'finished'}: {event.text}."
            )

"""A training's record in MLflow, which the driver copies from the workers' events."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import yaml

from fsl.evaluation.sheets import Sheet
from fsl.listener import Listener
from fsl.models.saving import FILES
from fsl.pipeline.erase_stages import SHEET
from fsl.pipeline.job import Job
from fsl.pipeline.runs import Result
from fsl.tracking.entry import Entry
from fsl.tracking.figures import draw_episode, draw_sheet
from fsl.tracking.store import Store
from fsl.training.events import (
    Activity,
    Event,
    EventReader,
    Example,
    Metrics,
    StageFinished,
    StageStarted,
)

_SECONDS_BETWEEN_LOOKS = 0.5


class TrainingRecord:
    def __init__(self, store: Store, job: Job, listener: Listener) -> None:
        self._store, self._job, self._listener = store, job, listener
        run = job.run
        self.entry = Entry(store.client, store.find_or_create(store.runs, run.folder, run.name))
        self._stages: dict[str, Entry] = {}
        self._reader = EventReader(run.events)
        # All of an earlier start's events, in case its driver died before copying them.
        self._unlogged: deque[Event] = deque(self._reader.new_events())

    @contextmanager
    def following(self, workers: int) -> Iterator[None]:
        """Copy events while the block runs the workers, then their result. The status is true."""
        job, entry = self._job, self.entry
        with entry.running():
            settings = job.recipe.model_dump(mode="json")
            fingerprints = job.run.record.identity["fingerprints"]
            entry.describe(settings | {"fingerprint": fingerprints})
            entry.tag({"fsl.workers": str(workers), "fsl.data": str(job.splits["train"].root)})
            text = yaml.safe_dump(settings, sort_keys=False)
            self._store.client.log_text(entry.id, text, "recipe.yaml")
            try:
                with self._relaying():
                    yield
                self._relay()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    self._listener.note("Stopped. The same command, without --fresh, resumes.")
                with suppress(Exception):
                    self._relay()
                    for stage in self._stages.values():
                        if not stage.is_finished:
                            stage.end(error)
                raise
            self._log_result(job.run.result())

    @contextmanager
    def _relaying(self) -> Iterator[None]:
        stop = threading.Event()

        def relay_until_stopped() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                # Events wait for the next look. If the last one fails too, that is raised.
                with suppress(Exception):
                    self._relay()

        thread = threading.Thread(target=relay_until_stopped, name="fsl-relay", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _relay(self) -> None:
        for event in self._reader.new_events():
            self._show(event)
            self._unlogged.append(event)
        while self._unlogged:
            self._log(self._unlogged[0])
            self._unlogged.popleft()

    def _show(self, event: Event) -> None:
        if isinstance(event, Activity):
            self._listener.activity(event.text, event.done, event.total)
        elif isinstance(event, StageFinished):
            how = "reused" if event.reused else "finished"
            self._listener.note(f"Stage {event.stage} {how}: {_outcome(event.summary)}.")

    def _log(self, event: Event) -> None:
        store, storage = self._store, self._job.run.storage
        match event:
            case StageStarted(stage=name, output=output):
                run = store.find_or_create(store.stages, storage / output, name)
                self._stages[name] = stage = Entry(store.client, run)
                if not stage.is_finished:
                    stage.begin()
                    stage.describe(event.settings)
                    stage.tag({"fsl.trained_in": self.entry.id})
                self.entry.tag({f"fsl.stage.{name}": stage.id})
            case Metrics(stage=name, step=step, values=values):
                self._stages[name].log(values, step, event.time)
                self.entry.log({f"{name}/{k}": v for k, v in values.items()}, step, event.time)
            case StageFinished(stage=name, output=output):
                entries = [self.entry]
                if name in self._stages and not self._stages[name].is_finished:
                    entries.append(self._stages[name])
                if sheet := Sheet.load(storage / output / SHEET):
                    picture = draw_sheet(sheet)
                    for entry in entries:
                        entry.log_picture(name, picture)
                for stage in entries[1:]:
                    stage.log(event.summary)
                    store.log_output(stage.id, storage / output, event.files)
                    stage.end()
                if found := store.find(store.stages, storage / output):
                    self.entry.tag({f"fsl.stage.{name}": found.info.run_id})
                self.entry.log({f"{name}/{k}": v for k, v in event.summary.items()})
            case Example():
                self.entry.log_picture("episode", draw_episode(event.classes))

    def _log_result(self, result: Result | None) -> None:
        assert result, "workers that return have stored a result"
        last = result.stages[self._job.recipe.last_stage]
        if last.validation:
            self._store.log_output(self.entry.id, self._job.run.model, FILES)
            self.entry.tag({"fsl.model": str(self._job.run.model)})
        self.entry.log_scores(
            {
                "val": last.validation,
                "test": result.test,
                "test_baseline": result.baseline,
                "test_gain": result.gain,
            }
        )
        self.entry.log(
            {"images_per_second": last.images_per_second, "cpu_seconds": result.cpu_seconds}
        )
        self.entry.tag({"fsl.hardware": last.hardware})


def _outcome(summary: dict[str, float]) -> str:
    if "hole_share" in summary:
        return f"{summary['k']:.0f} copies an image, with holes of {summary['hole_share']:.0%}"
    if "val_hole_error" in summary:
        ours, plain = summary["val_hole_error"], summary["val_mean_colour_error"]
        return f"an error of {ours:.3f} in validation holes, where the mean colour has {plain:.3f}"
    return f"{summary['best_val_accuracy']:.1%} ± {summary['best_val_ci95']:.1%} on validation"

"""A search's record in MLflow: a parent run, and a child for each trial. It follows the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import yaml

from fsl.errors import FslError
from fsl.models.saving import FILES
from fsl.reports import shown
from fsl.searching.course import BEST_RECIPE, Course
from fsl.searching.ledger import Trial
from fsl.tracking.entry import Entry
from fsl.tracking.figures import draw_search
from fsl.tracking.relay import Relay, announce, following
from fsl.tracking.store import Store
from fsl.training.events import Activity, Note


@dataclass
class _Child:
    entry: Entry | None = None
    relays: dict[str, Relay] = field(default_factory=dict)
    """By the prefix of their curves."""
    rungs_read: int = 0
    activity: str = "starting"
    logged: Trial | None = None


class SearchRecord:
    def __init__(self, store: Store, course: Course) -> None:
        self._store, self._course, self._listener = store, course, course.listener
        self._trainings, self._search = course.trainings, course.trainings.search
        run = course.trainings.run
        self.entry = Entry(store.client, store.find_or_create(store.runs, run.folder, run.name))
        self._shared = [Relay(store, job.run) for job in course.trainings.shared_jobs()]
        self._children: dict[int, _Child] = {}

    def child_entry(self, number: int) -> Entry:
        child, store, run = self._child(number), self._store, self._trainings.run
        if child.entry is None:
            folder, parent = run.folder / f"trials/{number}", {"mlflow.parentRunId": self.entry.id}
            found = store.find_or_create(store.runs, folder, f"trial-{number}", parent)
            child.entry = Entry(store.client, found)
        return child.entry

    def _child(self, number: int) -> _Child:
        return self._children.setdefault(number, _Child())

    @contextmanager
    def following(self) -> Iterator[None]:
        for relay in self._shared:
            relay.read()
        with following(self.entry, self._catch_up, self._conclude, self._abandon, self._listener):
            settings = self._search.model_dump(mode="json")
            fingerprints = self._trainings.run.record.identity["fingerprints"]
            self.entry.describe({"search": settings, "fingerprint": fingerprints})
            text = yaml.safe_dump(settings, sort_keys=False)
            self._store.client.log_text(self.entry.id, text, "search.yaml")
            yield

    def _catch_up(self) -> None:
        # Reading and showing come first, as they go on while MLflow is away.
        for relay in self._shared:
            announce(relay.read(), self._listener)
        trials = self._course.ledger.trials
        changed = [t for t in trials if t.state == "running" or t != self._child(t.number).logged]
        for trial in changed:
            self._read(trial)
        self._listener.table([self._row(trial) for trial in self._course.ledger.ranked()])
        for relay in self._shared:
            relay.log(None)
        for trial in changed:
            self._log(trial)

    def _read(self, trial: Trial) -> None:
        child, rungs = self._child(trial.number), len(self._search.lengths)
        for rung in range(child.rungs_read, min(len(trial.scores) + 1, rungs)):
            is_full = rung == rungs - 1
            for turn, run in enumerate(self._trainings.runs(trial.number, rung)):
                prefix = "" if is_full else f"rung{rung}/"
                prefix += f"seed{self._trainings.seeds[turn]}/" if turn else ""
                relay = child.relays.setdefault(prefix, Relay(self._store, run, is_full))
                for event in relay.read():
                    if isinstance(event, Activity):
                        share = f" {event.done / event.total:.0%}" if event.total else ""
                        child.activity = event.text + share
                    elif isinstance(event, Note):
                        self._listener.note(f"Trial {trial.number}: {event.text}")
        child.rungs_read = len(trial.scores)

    def _log(self, trial: Trial) -> None:
        child, entry = self._child(trial.number), self.child_entry(trial.number)
        if not entry.is_finished:
            if child.logged is None:
                entry.begin()
            for prefix, relay in child.relays.items():
                relay.log(entry, prefix, illustrate=False)
        if trial == child.logged:
            return
        entry.log_scores({"rescored": trial.rescored, "test": trial.test})
        if not entry.is_finished:
            entry.describe(trial.recipe | {key: _exact(v) for key, v in trial.params.items()})
            for rung, score in enumerate(trial.scores):
                entry.log({"rung_accuracy": score.accuracy}, rung)
            if trial.state != "running":
                self._end(trial, entry)
        child.logged = trial

    def _end(self, trial: Trial, entry: Entry) -> None:
        error = FslError(trial.error) if trial.error else None
        if trial.state == "finished":
            entry.log_scores({"val": trial.validation})
            first_seed, *_ = self._trainings.runs(trial.number, len(trial.scores) - 1)
            self._store.log_output(entry.id, first_seed.model, FILES)
        if error:
            for relay in self._child(trial.number).relays.values():
                relay.abandon(error)
        entry.tag({"fsl.trial": trial.state})
        entry.end(error)

    def _abandon(self, error: BaseException) -> None:
        for relay in self._shared:
            relay.abandon(error)
        for trial in self._course.ledger.trials:
            if trial.state == "running":
                for relay in self._child(trial.number).relays.values():
                    relay.abandon(error)
                self.child_entry(trial.number).end(error)

    def _row(self, trial: Trial) -> dict[str, str]:
        state = self._child(trial.number).activity if trial.state == "running" else trial.state
        return trial.row(self._search) | {"state": state}

    def _conclude(self) -> None:
        ledger, entry, run = self._course.ledger, self.entry, self._trainings.run
        assert ledger.outcome
        best = ledger.trials[ledger.outcome.winner]
        entry.log_scores({"val": best.validation, "rescored": best.rescored, "test": best.test})
        entry.describe({"best": {key: _exact(value) for key, value in best.params.items()}})
        entry.tag({"fsl.best": self.child_entry(best.number).id, "fsl.model": str(run.model)})
        self._store.log_output(entry.id, run.model, FILES)
        self._store.client.log_text(
            entry.id, (run.folder / BEST_RECIPE).read().decode(), BEST_RECIPE
        )
        rows = [self._row(t) | {"run": self.child_entry(t.number).id} for t in ledger.ranked()]
        entry.log_table("leaderboard", rows)
        entry.log_picture("parameters", draw_search(self._search, ledger.trials))


def _exact(value: object) -> object:
    """A map is one value here, and not several keys."""
    return shown(value) if isinstance(value, dict) else value

"""A search in MLflow: a parent run, and a child for each trial. It follows the stored trials."""

from dataclasses import dataclass, field

from fsl.errors import FslError
from fsl.listener import Listener
from fsl.reports import shown
from fsl.tracking.event_logger import EventLogger, announce
from fsl.tracking.live import LiveLogger
from fsl.tracking.logger import RunLogger
from fsl.tracking.markdown import escaped, facts, link
from fsl.tracking.store import Store
from fsl.tracking.training import headline, log_inputs
from fsl.training.events import Activity, Note
from fsl.tune.planning import SearchSpec
from fsl.tune.trials import BEST_RECIPE, Trial, TrialStore


@dataclass
class _Child:
    run: RunLogger | None = None
    events: dict[str, EventLogger] = field(default_factory=dict)
    """By the prefix of their curves."""
    rungs_read: int = 0
    activity: str = "starting"
    logged: Trial | None = None


class SearchLogger(LiveLogger):
    def __init__(
        self, store: Store, spec: SearchSpec, trials: TrialStore, listener: Listener
    ) -> None:
        super().__init__(store, spec.run, listener)
        self._spec, self._search, self._trials = spec, spec.search, trials
        self._shared = [EventLogger(store, shared.run) for shared in spec.shared_specs()]
        self._children: dict[int, _Child] = {}

    def trial_run(self, number: int) -> RunLogger:
        if (child := self._child(number)).run is None:
            folder = self._spec.run.folder / f"trials/{number}"
            parent = {"mlflow.parentRunId": self.run.id}
            child.run = self.store.logger(self.store.runs, folder, f"trial-{number}", parent)
        return child.run

    def log_start(self) -> None:
        for events in self._shared:
            events.read()
        settings = self._search.model_dump(mode="json")
        self.run.log_params({"search": settings})
        self.run.log_yaml("search.yaml", settings)
        log_inputs(self.run, self._spec.probes[0])
        self._describe({})

    def catch_up(self) -> None:
        # Reading and showing come first, as they go on while MLflow is away.
        for events in self._shared:
            announce(events.read(), self.listener)
        trials = self._trials.trials
        changed = [t for t in trials if t.state == "running" or t != self._child(t.number).logged]
        for trial in changed:
            self._read(trial)
        self.listener.table([self._row(trial) for trial in self._trials.ranked()])
        for events in self._shared:
            events.log(None)
        for trial in changed:
            self._log(trial)

    def abandon(self, error: BaseException) -> None:
        for events in self._shared:
            events.abandon(error)
        for trial in self._trials.trials:
            if trial.state == "running":
                self._end(trial, error)

    def log_result(self) -> None:
        from fsl.tune.plot import draw_search

        outcome, run, own = self._trials.outcome, self.run, self._spec.run
        assert outcome
        best = self._trials.trials[outcome.winner]
        self.store.log_model(run, own.model)
        run.log_scores({"val": best.validation, "test": best.test})
        run.log_params({"best": _params(best)})
        run.tag({"fsl.best": (winner := self.trial_run(best.number)).id})
        run.log_yaml(BEST_RECIPE, best.recipe)
        finished = sorted(self._trials.finished(), key=lambda trial: trial.number)
        for trial in finished:
            so_far = (t.scores[-1].accuracy for t in finished if t.number <= trial.number)
            run.log({"best_accuracy_by_trial": max(so_far)}, trial.number)
        ranked = self._trials.ranked()
        rows = [self._row(trial) | {"run": self.trial_run(trial.number).id} for trial in ranked]
        run.log_table(
            "leaderboard", [{k: v for k, v in r.items() if any(o[k] for o in rows)} for r in rows]
        )
        run.log_picture("parameters", draw_search(self._search, ranked))
        run.log_json(
            "result.json", {"best": best.model_dump(exclude={"recipe"})} | outcome.model_dump()
        )
        files = link("the leaderboard, plot and best recipe", run.experiment, run.id, "artifacts")
        result: dict[str, object] = {
            "Best": f"{link(winner.name, run.experiment, winner.id)}, {escaped(best.label)}",
            "Test": best.test,
            "Validation": best.rescored or best.validation,
            "Gain over the recipe": outcome.gain and not best.is_recipe and outcome.gain.as_gain(),
            "Files": files,
        }
        self._describe(result)

    def _describe(self, result: dict[str, object]) -> None:
        what = f"A search over {escaped(', '.join(self._search.space))}."
        stages = self._shared[0].stage_lines if self._shared else {}
        title = headline(self._spec.probes[0], self._spec.run.record.title)
        self.run.describe([f"{title} {what}", facts(result | stages)])

    def _child(self, number: int) -> _Child:
        return self._children.setdefault(number, _Child())

    def _row(self, trial: Trial) -> dict[str, str]:
        state = self._child(trial.number).activity if trial.state == "running" else trial.state
        return trial.report(self._search).row() | {"state": state}

    def _read(self, trial: Trial) -> None:
        child, rungs = self._child(trial.number), len(self._search.lengths)
        for rung in range(child.rungs_read, min(len(trial.scores) + 1, rungs)):
            is_full = rung == rungs - 1
            for turn, run in enumerate(self._spec.runs(trial.number, rung)):
                prefix = "" if is_full else f"rung{rung}/"
                prefix += f"seed{self._spec.seeds[turn]}/" if turn else ""
                events = child.events.setdefault(prefix, EventLogger(self.store, run, is_full))
                for event in events.read():
                    if isinstance(event, Activity):
                        share = f" {event.done / event.total:.0%}" if event.total else ""
                        child.activity = event.text + share
                    elif isinstance(event, Note):
                        self.listener.note(f"Trial {trial.number}: {event.text}")
        child.rungs_read = len(trial.scores)

    def _log(self, trial: Trial) -> None:
        child, run = self._child(trial.number), self.trial_run(trial.number)
        if not run.is_finished:
            if child.logged is None:
                run.begin()
                log_inputs(run, self._spec.probes[0])
            for prefix, events in child.events.items():
                events.log(run, prefix, illustrate=False)
        if trial == child.logged:
            return
        if not run.is_finished:
            run.log_params(trial.recipe | _params(trial))
            for rung, score in enumerate(trial.scores):
                run.log({"rung_accuracy": score.accuracy}, rung)
            if trial.state == "finished":
                first_seed, *_ = self._spec.runs(trial.number, len(trial.scores) - 1)
                self.store.log_model(run, first_seed.model)
                run.log_scores({"val": trial.validation})
            if trial.state != "running":
                self._end(trial, FslError(trial.error) if trial.error else None)
        run.log_scores({"rescored": trial.rescored, "test": trial.test})
        child.logged = trial

    def _end(self, trial: Trial, error: BaseException | None) -> None:
        run, events = self.trial_run(trial.number), self._child(trial.number).events
        for each in events.values() if error else ():
            each.abandon(error or FslError())
        if trial.state != "running":
            run.tag({"fsl.trial": trial.state})
        search = link(self.run.name, self.run.experiment, self.run.id)
        length = f"{trial.validation}, at {trial.length(self._search):.0%} of the full length"
        rows = {"Validation": trial.validation and length, "Failed": escaped(trial.error or "")}
        stages = events[""].stage_lines if "" in events else {}
        run.describe([f"A trial of {search}: {escaped(trial.label)}.", facts(rows | stages)])
        run.end(error)


def _params(trial: Trial) -> dict[str, object]:
    """A map is one value here, and not several keys."""
    return {key: shown(v) if isinstance(v, dict) else v for key, v in trial.params.items()}

"""A search's trials under Ray's `Tuner`, or one after another without a Ray runtime."""

import itertools
import logging
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune

from fsl.errors import FslError, StorageError, UsageError
from fsl.launch.restarts import RESTARTS
from fsl.launch.trainer import Trainer
from fsl.listener import Listener
from fsl.stages.worker import Pools
from fsl.tune.planning import SearchSpec
from fsl.tune.searcher import TrialScheduler, TrialSearcher
from fsl.tune.trainable import Result, TrialConfig, TrialTrainable, run_trial
from fsl.tune.trials import TrialStore

# An actor that only starts Train jobs holds no CPU, or two of them could hold all.
_ON_THE_HEAD = {"node:__internal_head__": 0.001}


class _RecordingSearcher(TrialSearcher):
    """It gives each trial its `RunSpec`s, and stores what Tune tells it of them."""

    def __init__(
        self, spec: SearchSpec, store: TrialStore, trainer: Trainer | None, listener: Listener
    ) -> None:
        super().__init__(spec.search, store, spec.recipe_params)
        self._spec, self._trainer, self._listener = spec, trainer, listener
        self._numbers: dict[str, int] = {}
        self._refusal: Exception | None = None
        """What would fail any trial. No more are started."""
        self._is_exhausted = False

    def suggest(self, trial_id: str) -> Any:
        search = self._spec.search
        while not self._refusal and (trial := self.next_trial(trial_id)):
            self._numbers[trial_id] = trial.number
            try:
                rungs = [self._spec.trial_specs(trial, rung) for rung in range(len(search.lengths))]
            except (StorageError, OSError) as error:
                self._refusal = error
            except UsageError as error:
                # Each value is valid, but this combination is not.
                self._end(trial_id, str(error))
                if self._ot_trials.get(trial_id):
                    self._ot_study.tell(self._ot_trials.pop(trial_id), 0.0)
            else:
                self._store.update(trial.number, recipe=rungs[-1][0].recipe.model_dump(mode="json"))
                # The winner has to beat the recipe, and a resumed trial has been judged before.
                passed = len(rungs) if trial.is_recipe else len(trial.scores)
                own = trial.number, passed, search.reduction, rungs, self._trainer
                # The parameters are for Ray's dashboard.
                return {"trial": TrialConfig(*own), "params": trial.label}
        self._is_exhausted = True
        return self.FINISHED

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        trial = self._store.trials[self._numbers[trial_id]]
        # A trial that is resumed reports its first rungs again.
        if result.get("rung") == len(trial.scores):
            self._store.update(trial.number, scores=(*trial.scores, result["score"]))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        super().on_trial_complete(trial_id, result)
        if error:
            self._end(trial_id, f"Its process died {RESTARTS + 1} times, as when memory runs out.")
        elif result and "refusal" in result:
            self._refusal = result["refusal"]
        elif result:
            self.on_trial_result(trial_id, result)
            self._end(trial_id, result.get("failure"))

    def check_complete(self) -> None:
        if self._refusal:
            raise self._refusal
        if not self._is_exhausted or any(trial.state == "running" for trial in self._store.trials):
            # As after SIGUSR1, which Tune takes for itself.
            raise FslError("Tune was stopped before the last trial. The same command resumes.")

    def _end(self, trial_id: str, error: str | None) -> None:
        trial = self._store.trials[self._numbers[trial_id]]
        length = trial.length(self._spec.search)
        state = "failed" if error else "finished" if length == 1 else "stopped"
        self._store.update(trial.number, state=state, error=error)
        where = f" at {length:.0%} of its length" * (state == "stopped")
        outcome = error or f"{trial.validation} with {trial.label}."
        self._listener.note(f"Trial {trial.number} {state}{where}: {outcome}")

    def save(self, checkpoint_path: str) -> None:
        """The stored trials are its state."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its own settings, for `Tuner.restore`."""
        return {}

    def __deepcopy__(self, _: object) -> _RecordingSearcher:
        return self


def run_with_tuner(
    spec: SearchSpec, store: TrialStore, trainer: Trainer, at_once: int, listener: Listener
) -> None:
    searcher = _RecordingSearcher(spec, store, trainer, listener)
    resources = trainer.resources.per_worker if trainer.resources.workers == 1 else _ON_THE_HEAD
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        tune.Tuner(
            tune.with_resources(TrialTrainable, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=TrialScheduler(spec.search, store.trials),
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    searcher.check_complete()


def run_in_this_process(
    spec: SearchSpec, store: TrialStore, pools: Pools, listener: Listener
) -> None:
    searcher = _RecordingSearcher(spec, store, None, listener)
    scheduler = TrialScheduler(spec.search, store.trials)
    for trial_id in map("new-{}".format, itertools.count()):
        if not isinstance(config := searcher.suggest(trial_id), dict):
            break
        for result in run_trial(config["trial"], pools):
            searcher.on_trial_result(trial_id, result)
            if result["done"] or not scheduler.goes_on(trial_id, result):
                searcher.on_trial_complete(trial_id, result)
                break
    searcher.check_complete()

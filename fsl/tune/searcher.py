"""Which trial is next, and which are stopped: Tune's `OptunaSearch` and `ASHAScheduler`.

Both start from the stored trials, and not by `Tuner.restore`. That runs pickled code from the
storage, forgets ASHA's rungs, and has no counterpart in `--workers 0`.
"""

import math
import random
import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from fsl.tune.search import Params, Range, Search
from fsl.tune.trials import Trial, TrialStore

METRIC = "accuracy"

_MOST_RANDOM_TRIALS = 10
_ASKS_BEFORE_RANDOM = 5


class TrialSearcher(OptunaSearch):
    """Unfinished trials, the recipe's own values, and then the grid's cells or TPE's proposals."""

    _ot_study: Any

    def __init__(self, search: Search, store: TrialStore, recipe_params: Params | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=min(_MOST_RANDOM_TRIALS, search.count // 2),
                # Running trials repel new ones, or all that start together would be alike.
                constant_liar=True,
                seed=len(store.trials),
            )
        space = {key: _distribution(values) for key, values in search.space.items()}
        super().__init__(space, METRIC, "max", sampler=sampler)
        self._search, self._store, self._cells = search, store, search.cells()
        self._waiting = self._trials(recipe_params)
        for trial in store.trials:
            if trial.state != "running" and (point := self._point(trial.params)):
                score = None if trial.error else trial.validation
                self.add_evaluated_point(point, score.accuracy if score else 0.0)

    def next_trial(self, trial_id: str) -> Trial | None:
        self._trial_id = trial_id
        return next(self._waiting, None)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Optuna learns from a trial's last score."""

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        # A failure counts as the worst score, or its neighbourhood would be tried again.
        if trial_id in self._ot_trials:
            super().on_trial_complete(trial_id, result or {METRIC: 0.0})

    def _trials(self, recipe_params: Params | None) -> Iterator[Trial]:
        search, store = self._search, self._store
        if recipe_params and not store.trials:
            store.add(recipe_params, is_recipe=True)
        yield from (self._told(trial) for trial in store.trials if trial.state == "running")
        if cells := self._cells:
            if not search.table:
                # ASHA lets early trials go on, so none of the values should always be early.
                random.Random(0).shuffle(cells)
            yield from (self._told(store.add(c)) for c in cells if not store.has(c))
        while len(store.trials) < search.count:
            yield store.add(self._proposal())

    def _told(self, trial: Trial) -> Trial:
        """One that Optuna has not proposed. It learns from it all the same."""
        if not self._cells and (point := self._point(trial.params)):
            self._ot_study.enqueue_trial(point)
            OptunaSearch.suggest(self, self._trial_id)
        return trial

    def _proposal(self) -> Params:
        study, asks = self._ot_study, 0
        while True:
            point = OptunaSearch.suggest(self, self._trial_id) or {}
            space = self._search.space.items()
            params = {k: v[point[k]] if isinstance(v, list) else point[k] for k, v in space}
            if not self._store.has(params):
                study.sampler = self._sampler
                return params
            study.tell(self._ot_trials.pop(self._trial_id), state=optuna.trial.TrialState.FAIL)
            if (asks := asks + 1) == _ASKS_BEFORE_RANDOM:
                study.sampler = optuna.samplers.RandomSampler(len(study.trials))

    def _point(self, params: Params) -> Params | None:
        """In Optuna's terms. None if the space does not hold it."""
        space = self._search.space.items()
        if not all(params[key] in values for key, values in space):
            return None
        return {k: v.index(params[k]) if isinstance(v, list) else params[k] for k, v in space}


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if isinstance(values, list):
        # By position, as a value may itself be a list or a map.
        return CategoricalDistribution(range(len(values)))
    if math.isfinite(values.size):
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


class TrialScheduler(ASHAScheduler):
    """It stops no trial at a rung that it reports as passed."""

    def __init__(self, search: Search, trials: list[Trial]) -> None:
        longest, reduction = search.reduction ** (len(search.lengths) - 1), search.reduction
        super().__init__("length", METRIC, "max", longest, reduction_factor=reduction)
        for trial in trials:
            for rung, score in enumerate(trial.scores if trial.state != "running" else ()):
                self.goes_on(str(trial.number), {"length": reduction**rung, METRIC: score.accuracy})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if result.get("is_passed") else decision

    def goes_on(self, trial_id: str, result: dict[str, Any]) -> bool:
        """For a trial that no Tuner runs. ASHA reads only its id."""
        trial: Any = SimpleNamespace(trial_id=trial_id)
        self.on_trial_add(trial, trial)
        return self.on_trial_result(None, trial, result) == self.CONTINUE

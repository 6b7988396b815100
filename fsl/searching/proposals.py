"""The next point to try: the grid's next cell, or what Optuna's TPE makes of the trials so far."""

import math
import warnings
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from fsl.searching.ledger import Trial
from fsl.searching.settings import Params, Range, Search

_MOST_RANDOM_TRIALS = 10
_ASKS_BEFORE_RANDOM = 5


def propose(search: Search, trials: list[Trial]) -> Params:
    """A function of its arguments, so a resumed search has no sampler's state to restore."""
    if (cell := search.cell(len(trials))) is not None:
        return cell
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {key: _distribution(values) for key, values in search.space.items()}
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=min(_MOST_RANDOM_TRIALS, search.count // 2),
            # Running trials repel new ones, or all that start together would be alike.
            constant_liar=True,
            seed=len(trials),
        )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(_as_optunas(trial, search, space) for trial in trials)
    tried = [trial.params for trial in trials]
    while True:
        drawn = study.ask(space).params
        params = {
            k: v[drawn[k]] if isinstance(v, list) else drawn[k] for k, v in search.space.items()
        }
        if params not in tried:
            return params
        if len(study.trials) > len(trials) + _ASKS_BEFORE_RANDOM:
            study.sampler = optuna.samplers.RandomSampler(len(study.trials))


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if isinstance(values, list):
        # By position, as a value may itself be a list or a map.
        return CategoricalDistribution(range(len(values)))
    if math.isfinite(values.size):
        return IntDistribution(int(values.low), int(values.high), values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _as_optunas(trial: Trial, search: Search, space: dict[str, BaseDistribution]) -> FrozenTrial:
    # A failed trial counts as the first to be pruned, or its neighbourhood would be tried again.
    states = {"running": TrialState.RUNNING, "finished": TrialState.COMPLETE}
    accuracies = [] if trial.state == "failed" else [score.accuracy for score in trial.scores]
    return optuna.trial.create_trial(
        state=states.get(trial.state, TrialState.PRUNED),
        params={
            key: values.index(trial.params[key]) if isinstance(values, list) else trial.params[key]
            for key, values in search.space.items()
        },
        distributions=space,
        value=accuracies[-1] if trial.state == "finished" else None,
        intermediate_values=dict(enumerate(accuracies)),
    )

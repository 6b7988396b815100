"""The trial loop: a trial's rungs, each a training as `fsl train` runs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ray import tune

from fsl.errors import FslError, TrainingError, first_line, is_disk_full
from fsl.launch.restarts import WorkersDiedError
from fsl.launch.trainer import Trainer, run_here
from fsl.reports import Score
from fsl.stages.spec import RunSpec
from fsl.stages.worker import Pools
from fsl.tune.searcher import METRIC

Result = dict[str, Any]
"""What a trial reports to Tune after a rung."""


@dataclass(frozen=True, repr=False)
class TrialConfig:
    number: int
    passed: int
    """Rungs at which it is not stopped."""
    reduction: int
    rungs: list[list[RunSpec]]
    """Each has one for each seed."""
    trainer: Trainer | None


def run_trial(config: TrialConfig, pools: Pools) -> Iterator[Result]:
    """A training that an earlier start finished costs nothing."""
    trainer, ended = config.trainer, {METRIC: 0.0, "done": True}
    for rung, specs in enumerate(config.rungs):
        try:
            if trainer:
                trainer.storage_check.enter()
            score = Score.mean([_validation(spec, trainer, pools) for spec in specs])
        except Exception as error:
            is_own = isinstance(error, TrainingError | WorkersDiedError)
            if not is_own and (isinstance(error, FslError | OSError) or is_disk_full(error)):
                # It would fail the other trials too.
                yield ended | {"refusal": error}
            else:
                cause = str(error) if is_own else f"{type(error).__name__}: {first_line(error)}"
                yield ended | {"failure": cause}
            return
        yield {
            METRIC: score.accuracy,
            "score": score,
            "rung": rung,
            "length": config.reduction**rung,
            "is_passed": rung < config.passed,
            "done": specs is config.rungs[-1],
        }


def _validation(spec: RunSpec, trainer: Trainer | None, pools: Pools) -> Score:
    if not spec.is_finished():
        if trainer and trainer.resources.workers > 1:
            trainer.fit(spec).result()
        else:
            # A Train job would add a quarter of a minute, and lose the pools.
            run_here(spec, trainer.resources if trainer else None, pools)
    score = spec.result().stages[spec.recipe.last_stage.name].validation
    assert score
    return score


class TrialTrainable(tune.Trainable):
    """A step is a rung, so ASHA never stops a training half-way. The next trial gets its pools."""

    def setup(self, config: dict[str, Any]) -> None:
        self._pools = Pools()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._results = run_trial(new_config["trial"], self._pools)
        return True

    def step(self) -> Result:
        return next(self._results)

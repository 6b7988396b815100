"""A search's trials on Ray Tune, where ASHA stops those that fall behind at a rung."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from fsl.cluster.train import RESTARTS, Trainer
from fsl.errors import FslError
from fsl.listener import Listener
from fsl.pipeline.job import Job, work
from fsl.pipeline.kept import Pools
from fsl.reports import Score
from fsl.searching.course import Course, Order

Report = dict[str, Any]
"""What a trial tells Tune after a rung."""

_ON_THE_HEAD = {"node:__internal_head__": 0.001}


class _Referee:
    """Between the course and ASHA."""

    def __init__(self, course: Course) -> None:
        search = course.trainings.search
        self.course, self._reduction, self.orders = course, search.reduction, course.orders()
        self.refusal: Exception | None = None
        """What would fail the other trials too. No more are started."""
        self.scheduler = ASHAScheduler(
            "length",
            "accuracy",
            "max",
            max_t=search.reduction ** (len(search.lengths) - 1),
            reduction_factor=search.reduction,
        )
        # Tune's own restoring forgets the rungs.
        for trial in course.ledger.trials:
            for rung, score in enumerate(trial.scores if trial.state != "running" else ()):
                self.goes_on(trial.number, rung, score)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its settings, for a restore that is never used."""
        return {}

    def __deepcopy__(self, _: object) -> _Referee:
        return self

    def goes_on(self, number: int, rung: int, score: Score) -> bool:
        """For a trial that is not Tune's. ASHA reads only a trial's id."""
        trial: Any = SimpleNamespace(trial_id=number)
        controller: Any = None
        self.scheduler.on_trial_add(controller, trial)
        report = {"length": self._reduction**rung, "accuracy": score.accuracy}
        return bool(self.scheduler.on_trial_result(controller, trial, report) == "CONTINUE")


class InProcess:
    """One job after another, without a Ray runtime."""

    def __init__(self) -> None:
        self._work = partial(work, pools=Pools())

    def run(self, jobs: list[Job], trains: bool) -> None:
        for job in jobs:
            self._work(job)

    def search(self, course: Course) -> None:
        referee = _Referee(course)
        for order in referee.orders:
            for rung in itertools.count():
                score = order.take(rung, self._work)
                if isinstance(score, Score):
                    course.score(order.number, rung, score)
                if not (isinstance(score, Score) and referee.goes_on(order.number, rung, score)):
                    course.end(order.number, None if isinstance(score, Score) else str(score))
                    break


@dataclass(frozen=True)
class OnRay:
    """A job on one device is a plain task or actor, which saves the half minute of a Train job."""

    trainer_for: Callable[[int], Trainer]
    """Given how many jobs run at once."""
    at_once: int
    listener: Listener

    def run(self, jobs: list[Job], trains: bool) -> None:
        trainer = self.trainer_for(max(1, min(len(jobs), self.at_once)))
        if not trains:
            trainer = replace(trainer, seats=replace(trainer.seats, workers=1))
        seats, task = trainer.seats, ray.remote(_attempt)
        if seats.workers > 1:
            for job in jobs:
                trainer.train(job, self.listener)
            return
        if jobs:
            trainer.wait(self.listener)
        task = task.options(num_cpus=seats.cpus, num_gpus=seats.gpus, max_retries=RESTARTS)
        waiting, running = list(jobs), list[Any]()
        while waiting or running:
            while waiting and len(running) < self.at_once:
                running.append(task.remote(trainer, waiting.pop(0)))
            (done,), running = ray.wait(running)
            if error := ray.get(done):
                raise error

    def search(self, course: Course) -> None:
        at_once = min(self.at_once, course.remaining)
        trainer, referee = self.trainer_for(at_once), _Referee(course)
        trainer.wait(self.listener)
        # The actor that only starts a Train job holds no CPU, or two of them could hold all.
        resources = trainer.seats.resources if trainer.seats.workers == 1 else _ON_THE_HEAD
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                tune.with_resources(_Trial, tune.PlacementGroupFactory([resources])),
                tune_config=tune.TuneConfig(
                    search_alg=_Orders(referee, trainer),
                    scheduler=referee.scheduler,
                    num_samples=-1,
                    max_concurrent_trials=at_once,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    callbacks=[_Clerk(referee)],
                    failure_config=tune.FailureConfig(max_failures=RESTARTS),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
        if referee.refusal:
            raise referee.refusal
        if course.remaining:
            # As after SIGUSR1, which Tune takes for itself.
            raise FslError("Tune was stopped before the last trial. The same command resumes.")


def _attempt(trainer: Trainer, job: Job) -> Exception | None:
    """Returned and not raised, as Ray would wrap it in a traceback."""
    try:
        trainer.reach.enter()
        _run(trainer, Pools(), job)
    except (FslError, OSError) as error:
        return error
    return None


def _run(trainer: Trainer, pools: Pools, job: Job) -> None:
    if trainer.seats.workers > 1:
        trainer.train(job, Listener())
    else:
        work(job, trainer.seats.cpus, pools, has_gpu=trainer.seats.gpus > 0)


@dataclass(frozen=True, repr=False)
class _Parcel:
    """A trial's whole configuration, which Tune does not look into."""

    order: Order
    trainer: Trainer


class _Trial(tune.Trainable):
    """A step is a rung, so ASHA never stops a training half-way. The next trial gets its pools."""

    def setup(self, config: dict[str, Any]) -> None:
        self._pools = Pools()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> Report:
        parcel: _Parcel = self.config["parcel"]
        rung, ended = self.iteration, {"accuracy": 0.0, "done": True}
        try:
            parcel.trainer.reach.enter()
            score = parcel.order.take(rung, partial(_run, parcel.trainer, self._pools))
        except (FslError, OSError) as error:
            return ended | {"refusal": error}
        if not isinstance(score, Score):
            return ended | {"failure": str(score)}
        length = self.config["reduction"] ** rung
        return {"rung": rung, "length": length, "accuracy": score.accuracy, "score": score}


class _Orders(Searcher):
    def __init__(self, referee: _Referee, trainer: Trainer) -> None:
        super().__init__()
        self._referee, self._trainer = referee, trainer

    def suggest(self, trial_id: str) -> Any:
        try:
            order = None if self._referee.refusal else next(self._referee.orders, None)
        except (FslError, OSError) as error:
            order, self._referee.refusal = None, error
        if order is None:
            return Searcher.FINISHED
        reduction = self._referee.course.trainings.search.reduction
        return {"parcel": _Parcel(order, self._trainer), "reduction": reduction}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Proposals read the ledger."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is its state."""


class _Clerk(tune.Callback):
    def __init__(self, referee: _Referee) -> None:
        self._referee = referee

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Report, **_: Any
    ) -> None:
        if "score" in result:
            self._referee.course.score(_number(trial), result["rung"], result["score"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if refusal := trial.last_result.get("refusal"):
            self._referee.refusal = refusal
        else:
            self._referee.course.end(_number(trial), trial.last_result.get("failure"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        """It stays unfinished in the ledger, as the cause may pass."""
        self._referee.refusal = FslError(
            f"Trial {_number(trial)} crashed {RESTARTS + 1} times. {trial.get_error()}"
        )


def _number(trial: Any) -> int:
    parcel: _Parcel = trial.config["parcel"]
    return parcel.order.number

"""The course of a search, whatever runs its jobs: shared stages, trials, finalists and the test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import yaml

from fsl.errors import DivergedError, FslError, StorageError, UsageError
from fsl.listener import Listener
from fsl.models.saving import copy_model
from fsl.pipeline.job import Job
from fsl.pipeline.runs import Result
from fsl.reports import Score
from fsl.searching.ledger import Ledger, Outcome, Trial
from fsl.searching.proposals import propose
from fsl.searching.trainings import Trainings

BEST_RECIPE = "best_recipe.yaml"


@dataclass(frozen=True)
class Order:
    """All that a trial's worker needs."""

    number: int
    jobs: list[list[Job]]
    """By rung, and then by seed."""

    def take(self, rung: int, run: Callable[[Job], object]) -> Score | DivergedError:
        """A job that an earlier start finished costs nothing."""
        scores = []
        for job in self.jobs[rung]:
            try:
                if not job.is_finished():
                    run(job)
            except DivergedError as error:
                return error
            score = _result(job).stages[job.recipe.last_stage].validation
            assert score
            scores.append(score)
        return Score.mean(scores)


class Runner(Protocol):
    def run(self, jobs: list[Job], trains: bool) -> None:
        """Jobs that only score their models need one device each."""

    def search(self, course: "Course") -> None:
        """Take `course.orders()` from rung to rung, and tell it of each score and each end."""


@dataclass(frozen=True)
class Course:
    trainings: Trainings
    ledger: Ledger
    listener: Listener

    def complete(self, runner: Runner, test: bool) -> None:
        def run(jobs: list[Job], trains: bool = False) -> list[Result]:
            runner.run([job for job in jobs if not job.is_finished()], trains)
            return [_result(job) for job in jobs]

        search, ledger, seeds = self.trainings.search, self.ledger, len(self.trainings.seeds)

        def run_again(trials: list[Trial], rescore: bool) -> Iterator[tuple[int, list[Result]]]:
            jobs = [job for trial in trials for job in self._full_jobs(trial, test=not rescore)]
            results = run([replace(job, rescore=rescore) for job in jobs])
            return ((t.number, results[i * seeds : (i + 1) * seeds]) for i, t in enumerate(trials))

        if self.remaining:
            run(self.trainings.shared_jobs(), trains=True)
            self.listener.activity("searching")
            runner.search(self)
        if not self._finished():
            errors = {trial.error for trial in ledger.trials if trial.error}
            raise FslError(f"No trial finished. {min(errors)}")
        if not search.table:
            # The best of many scores on the same episodes is partly luck with those episodes.
            self.listener.activity("scoring the leaders on fresh episodes")
            leaders = [
                trial for trial in self._finished()[: search.finalists] if not trial.rescored
            ]
            for number, results in run_again(leaders, rescore=True):
                ledger.update(
                    number, rescored=Score.mean([r.rescored for r in results if r.rescored])
                )
        winner = self._finished()[0]
        if test:
            self.listener.activity("scoring on test")
            tested = self._finished() if search.table else [winner]
            for number, results in run_again(tested, rescore=False):
                ledger.update(number, tests=tuple(r.test for r in results if r.test))
        own = self.trainings.run
        copy_model(self._full_jobs(winner)[0].run.model, own.model)
        (own.folder / BEST_RECIPE).write(yaml.safe_dump(winner.recipe, sort_keys=False).encode())
        ledger.conclude(Outcome(winner=winner.number, is_tested=test))

    @property
    def remaining(self) -> int:
        ended = sum(trial.state != "running" for trial in self.ledger.trials)
        return self.trainings.search.count - ended

    def orders(self) -> Iterator[Order]:
        """The trials that an earlier start left unfinished, and then new ones."""
        search, ledger = self.trainings.search, self.ledger
        for number in range(search.count):
            if number == len(ledger.trials):
                ledger.put(Trial(number=number, params=propose(search, ledger.trials)))
            if (trial := ledger.trials[number]).state != "running":
                continue
            try:
                rungs = range(len(search.lengths))
                jobs = [self.trainings.jobs(number, trial.params, rung) for rung in rungs]
            except StorageError:
                raise
            except UsageError as error:
                # Each value is valid, but this combination is not.
                self.end(number, str(error))
                continue
            ledger.update(number, recipe=jobs[-1][0].recipe.model_dump(mode="json"))
            yield Order(number, jobs)

    def score(self, number: int, rung: int, score: Score) -> None:
        """A trial that is resumed tells of its first rungs again."""
        scores = self.ledger.trials[number].scores
        if rung == len(scores):
            self.ledger.update(number, scores=(*scores, score))

    def end(self, number: int, error: str | None = None) -> None:
        trial = self.ledger.trials[number]
        if error:
            self.ledger.update(number, state="failed", error=error)
            self.listener.note(f"Trial {number} failed: {error}")
            return
        length = trial.length(self.trainings.search)
        self.ledger.update(number, state="finished" if length == 1 else "stopped")
        how = "finished" if length == 1 else f"stopped at {length:.0%} of its length"
        self.listener.note(f"Trial {number} {how}: {trial.validation} with {trial.label}.")

    def _finished(self) -> list[Trial]:
        return [trial for trial in self.ledger.ranked() if trial.state == "finished"]

    def _full_jobs(self, trial: Trial, test: bool = False) -> list[Job]:
        last = len(self.trainings.search.lengths) - 1
        return self.trainings.jobs(trial.number, trial.params, last, test)


def _result(job: Job) -> Result:
    result = job.run.result()
    assert result, "workers that return have stored a result"
    return result

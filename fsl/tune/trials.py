"""What has become of a search's trials. It lies on storage, so the same command resumes from it.

runs/NAME/ATTEMPT/trials/NUMBER.json    a trial
runs/NAME/ATTEMPT/outcome.json          written last
runs/NAME/ATTEMPT-LABEL/                one training: of a trial, with one seed, at one length
"""

from typing import Any, Literal

from pydantic import Field

from fsl.records import Record
from fsl.reports import Score, TrialReport, shown
from fsl.storage import Location
from fsl.tune.search import Params, Search

BEST_RECIPE = "best_recipe.yaml"


class Trial(Record):
    """Its scores are means over the seeds."""

    number: int
    params: Params
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Resolved, at the full length and with the first seed."""
    state: Literal["running", "stopped", "finished", "failed"] = "running"
    scores: tuple[Score, ...] = ()
    """On validation, at each rung so far."""
    rescored: Score | None = None
    tests: tuple[Score, ...] = ()
    """One for each seed."""
    baseline: Score | None = None
    gain: Score | None = None
    against: int | None = None
    difference: Score | None = None
    error: str | None = None
    is_recipe: bool = False
    """Whether `params` only show the recipe's own values."""

    @property
    def label(self) -> str:
        values = " ".join(f"{key}={shown(value)}" for key, value in self.params.items())
        return f"{values}, the recipe's own" if self.is_recipe else values

    @property
    def validation(self) -> Score | None:
        return self.scores[-1] if self.scores else None

    @property
    def test(self) -> Score | None:
        return Score.mean(self.tests) if self.tests else None

    def length(self, search: Search) -> float:
        return search.lengths[len(self.scores) - 1] if self.scores else 0.0

    def report(self, search: Search, run_id: str = "", test: bool = True) -> TrialReport:
        """Without `test`, it leaves out what an earlier command may have scored there."""
        on_test = {"test", "baseline", "gain", "against", "difference"}
        return TrialReport(
            **self.model_dump(include={"number", "params", "state", "rescored", "error"}),
            **{name: getattr(self, name) if test else None for name in on_test},
            is_recipe=self.is_recipe,
            run_id=run_id,
            length=self.length(search),
            validation=self.validation,
            published=search.published_for(self.params),
            test_by_seed=[score.accuracy for score in self.tests if test],
        )


class Outcome(Record):
    winner: int
    is_tested: bool
    gain: Score | None = None
    """Paired, over the recipe's own trial."""


class TrialStore:
    """Only the driver writes it. Another thread may read `trials`, which is replaced whole."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self.trials: list[Trial] = []
        while trial := Trial.load(self._file(len(self.trials))):
            self.trials.append(trial)
        self.outcome = Outcome.load(folder / "outcome.json")

    def _file(self, number: int) -> Location:
        return self._folder / f"trials/{number:05d}.json"

    def has(self, params: Params) -> bool:
        return any(trial.params == params for trial in self.trials)

    def add(self, params: Params, is_recipe: bool = False) -> Trial:
        self._put(trial := Trial(number=len(self.trials), params=params, is_recipe=is_recipe))
        return trial

    def _put(self, trial: Trial) -> None:
        trial.store(self._file(trial.number))
        self.trials = [*self.trials[: trial.number], trial, *self.trials[trial.number + 1 :]]

    def update(self, number: int, **changes: Any) -> None:
        self._put(self.trials[number].model_copy(update=changes))

    def retry_unless_one_finished(self) -> None:
        """What failed them all may be mended since, as with more memory for each."""
        for trial in () if self.finished() else self.trials:
            if trial.state == "failed":
                self.update(trial.number, state="running", error=None)

    def conclude(self, outcome: Outcome) -> None:
        outcome.store(self._folder / "outcome.json")
        self.outcome = outcome

    def is_concluded(self, tested: bool) -> bool:
        return self.outcome is not None and (self.outcome.is_tested or not tested)

    def ranked(self) -> list[Trial]:
        """The best first. No test score has a say."""

        def standing(trial: Trial) -> tuple[bool, float, int, float]:
            rescored, validated = (
                s.accuracy if s else -1 for s in (trial.rescored, trial.validation)
            )
            return trial.state != "failed", rescored, len(trial.scores), validated

        return sorted(self.trials, key=standing, reverse=True)

    def finished(self) -> list[Trial]:
        return [trial for trial in self.ranked() if trial.state == "finished"]

"""The jobs of a search: the stages that its trials share, and each trial's own at each length.

A rung is a whole training with fewer steps, and not the first part of a long one. So every score
that is compared comes after its schedule has decayed, whichever schedule that is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from fsl.errors import UsageError
from fsl.hardware import Hardware
from fsl.listener import Listener
from fsl.pipeline.erase_stages import ErasedSet
from fsl.pipeline.fitting import fit_to_budget
from fsl.pipeline.job import Job
from fsl.pipeline.model_stage import ModelTraining
from fsl.pipeline.planning import Plan
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.resolving import Request, resolve
from fsl.pipeline.runs import Run, choose_name, identify
from fsl.pipeline.stage_settings import EraseStage
from fsl.pipeline.workshop import Workshop
from fsl.records import digest
from fsl.searching.settings import RECIPE, Params, Search
from fsl.storage import Location
from fsl.team import Team
from fsl.training.events import EventWriter

_NOT_OF_THE_RESULT = {"summary", "concurrent", "gpus_per_trial"}


class _NotesOnce(Listener):
    def __init__(self, listener: Listener) -> None:
        self._listener, self._said = listener, set[str]()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._listener.note(text)

    def activity(self, text: str, done: int = 0, total: int | None = None) -> None:
        self._listener.activity(text, done, total)


class Planner:
    """Checks every value of the space against the data, before any work starts."""

    def __init__(self, search: Search, plan: Callable[..., Plan], listener: Listener) -> None:
        self.search, self._plan, self._listener = search, plan, _NotesOnce(listener)
        self._plans: dict[str, Plan] = {}
        self._packed: dict[str, str] = {}
        # All the recipes first, as a misspelt key should not wait for the data to be packed.
        tasks = {digest(_task(self.request(params).recipe)) for params in search.probes()}
        if len(tasks) > 1 and not search.table:
            raise UsageError(
                "Trials are compared on the same validation episodes, so they cannot differ in "
                "way, shot, queries or validation. Set `table: true` to score each on its own."
            )
        self.probes = [self.plan(params) for params in search.probes()]

    def request(self, params: Params) -> Request:
        overrides = self.search.overrides(params)
        request = resolve(str(overrides.pop(RECIPE)), overrides)
        request.check_trains_a_model()
        return request

    def plan(self, params: Params) -> Plan:
        if (key := digest(params)) not in self._plans:
            request = self.request(params)
            self._plans[key] = self._plan(request, listener=self._listener, **self._packed)
            # A folder of images is not read again for every trial.
            train, val = (str(self._plans[key].splits[name].root) for name in ("train", "val"))
            self._packed = {"data": train} | ({"eval_data": val} if val != train else {})
        return self._plans[key]

    def recipe(self, params: Params, workers: int) -> Recipe:
        return self.plan(params).for_workers(workers, self._listener)

    def _identity(self, workers: int) -> dict[str, Any]:
        search, first = self.search, self.probes[0]
        recipes = [self.recipe(params, workers) for params in search.probes()]
        return identify(recipes[0], first.fingerprints) | {
            "search": search.model_dump(
                mode="json", exclude=_NOT_OF_THE_RESULT, exclude_defaults=True
            ),
            "recipes": digest(
                [identify(r, p.fingerprints) for r, p in zip(recipes, self.probes, strict=True)]
            ),
        }

    def run_name(self, title: str, workers: int, name: str | None) -> str:
        return choose_name(name, title, self._identity(workers))

    @contextmanager
    def trainings(
        self, title: str, workers: int, name: str | None, fresh: bool
    ) -> Iterator["Trainings"]:
        storage, name = self.probes[0].storage, self.run_name(title, workers, name)
        with Run.held(storage, name, self._identity(workers), fresh) as run:
            recipes = [self.recipe(params, workers) for params in self.search.probes()]
            plans = [replace(p, recipe=r) for p, r in zip(self.probes, recipes, strict=True)]
            yield Trainings(self, run, workers, _shared(plans))


@dataclass(frozen=True)
class Trainings:
    planner: Planner
    run: Run
    workers: int
    shared: Plan
    """With only the stages that no searched key changes."""

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.search.seeds or (self.shared.recipe.seed,)

    @property
    def search(self) -> Search:
        return self.planner.search

    def landmarks(self) -> list[Location]:
        return Job(self.run, self.shared.recipe, self.shared.splits).landmarks()

    def shared_jobs(self) -> list[Job]:
        plan, seeds = self.shared, self.seeds if self.shared.recipe.stages else ()
        return [_job(self.run.part(f"shared-s{seed}"), plan, plan.recipe, seed) for seed in seeds]

    def runs(self, number: int, rung: int) -> list[Run]:
        """One for each seed."""
        return [self.run.part(f"t{number:05d}-r{rung}-s{seed}") for seed in self.seeds]

    def jobs(self, number: int, params: Params, rung: int, test: bool = False) -> list[Job]:
        plan, full = self.planner.plan(params), self.planner.recipe(params, self.workers)
        recipe = fit_to_budget(full, self.search.lengths[rung], spared=self.shared.recipe.stages)
        runs = zip(self.runs(number, rung), self.seeds, strict=True)
        return [_job(run, plan, recipe, seed, test) for run, seed in runs]


def _job(run: Run, plan: Plan, recipe: Recipe, seed: int, test: bool = False) -> Job:
    splits = {name: split for name, split in plan.splits.items() if test or name != "test"}
    return Job(
        run,
        recipe.model_copy(update={"seed": seed}),
        splits,
        plan.starts,
        plan.trained_on,
        illustrate=False,
    )


def _task(recipe: Recipe) -> Any:
    return recipe.model_dump(include={"way", "shot", "queries", "validation"})


def _shared(plans: list[Plan]) -> Plan:
    """The first stages, as far as all plans that have them agree. Erasing is for the largest K."""
    longest = max(plans, key=lambda plan: len(plan.recipe.stages))
    stages = {}
    for name, stage in list(longest.recipe.stages.items())[:-1]:
        having = [plan for plan in plans if name in plan.recipe.stages]
        if len({digest(_inputs(plan, name)) for plan in having}) > 1:
            break
        alike = (plan.recipe.stages[name] for plan in having)
        erasing = [each for each in alike if isinstance(each, EraseStage)]
        stages[name] = max(erasing, key=lambda each: each.k) if erasing else stage
    return replace(longest, recipe=longest.recipe.model_copy(update={"stages": stages}))


def _inputs(plan: Plan, name: str) -> Any:
    """A stage's key, without what only running the stages before it can tell."""
    recipe, train, val = plan.recipe, plan.splits["train"], plan.splits["val"]
    hardware = Hardware(torch.device("cpu"), torch.float32)
    shop = Workshop(recipe, train, val, hardware, Team(), EventWriter(None))
    if name in recipe.model_stages:
        inputs = ModelTraining(shop, name, erased=ErasedSet(train.root, "")).inputs()
    elif name in recipe.training_stages:
        inputs = shop.training_inputs(name)
    else:
        inputs = recipe.stages[name].model_dump(exclude={"k"})
    return inputs, recipe.start_of(name)

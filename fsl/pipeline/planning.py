"""Every check that needs no worker, and the job that results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fsl.data.manifest import Dataset, Split
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.pipeline.datasets import open_data
from fsl.pipeline.fitting import fit_to_budget, fit_to_data, fit_to_workers, without_unused_stages
from fsl.pipeline.imports import import_inputs
from fsl.pipeline.job import Job
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.resolving import Request
from fsl.pipeline.runs import Run, choose_name, identify
from fsl.storage import Location, locate


@dataclass(frozen=True)
class Plan:
    """A request that its data can satisfy."""

    recipe_name: str
    recipe: Recipe
    storage: Location
    splits: dict[str, Split]
    starts: dict[str, Location]
    fingerprints: dict[str, str]

    def for_workers(self, workers: int, listener: Listener) -> Recipe:
        notes: list[str] = []
        recipe = fit_to_workers(self.recipe, max(1, workers), notes)
        for note in notes:
            listener.note(note)
        return recipe

    @contextmanager
    def job(self, workers: int, name: str | None, fresh: bool, listener: Listener) -> Iterator[Job]:
        recipe = self.for_workers(workers, listener)
        identity = identify(recipe, self.fingerprints)
        name = choose_name(name, self.recipe_name, identity)
        with Run.held(self.storage, name, identity, fresh) as run:
            yield Job(run, recipe, self.splits, self.starts)


def plan(
    request: Request,
    storage: Location,
    listener: Listener,
    *,
    data: str | None = None,
    eval_data: str | None = None,
    budget: float = 1.0,
    test: bool = True,
    find_model: Callable[[str], Location] = locate,
) -> Plan:
    data = data or request.recipe.data
    if data is None:
        raise UsageError(
            f"{request.name} needs --data: a folder of class folders, or packed shards."
        )
    base = open_data(data, storage, listener)
    held_out = open_data(eval_data, storage, listener) if eval_data else base
    splits = {"train": base.split("train"), "val": held_out.split("val")}
    if test:
        splits["test"] = _test_split(held_out)
    for split in splits.values():
        split.check_present()
    notes = list(request.notes)
    if held_out is not base:
        notes += _note_shared_names(splits)
    request = replace(request, recipe=without_unused_stages(request.recipe, notes))
    recipe = fit_to_budget(fit_to_data(request, splits, notes), budget)
    for note in dict.fromkeys(notes):
        listener.note(note)

    starts, checksums = import_inputs(recipe, splits["train"], storage, find_model)
    fingerprints = {"data": base.fingerprint, "eval_data": held_out.fingerprint} | checksums
    return Plan(request.name, recipe, storage, splits, starts, fingerprints)


def _test_split(dataset: Dataset) -> Split:
    if "test" not in dataset.manifest.splits:
        raise UsageError(f"{dataset.root} has no test split. Add one, or train with --no-test.")
    return dataset.split("test")


def _note_shared_names(splits: dict[str, Split]) -> list[str]:
    held_out = {name for key, split in splits.items() if key != "train" for name in split.classes}
    shared = sorted(held_out.intersection(splits["train"].classes))
    return [f"{len(shared)} evaluation classes are named like training classes."] if shared else []

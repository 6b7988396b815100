"""Every check that needs no worker, and the job that results."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from fsl.data.contents import read_contents
from fsl.data.leaks import TrainedOn, without_seen
from fsl.data.manifest import Dataset, Split
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.pipeline.datasets import open_data, open_first_format
from fsl.pipeline.first_format import FindData, trained_on
from fsl.pipeline.fitting import fit_to_budget, fit_to_data, fit_to_workers, without_unused_stages
from fsl.pipeline.imports import find_start, import_inputs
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
    trained_on: TrainedOn

    def for_workers(self, workers: int, listener: Listener) -> Recipe:
        notes: list[str] = []
        recipe = fit_to_workers(self.recipe, max(1, workers), notes)
        for note in notes:
            listener.note(note)
        return recipe

    def run_name(self, workers: int, name: str | None) -> str:
        identity = identify(self.for_workers(workers, Listener()), self.fingerprints)
        return choose_name(name, self.recipe_name, identity)

    @contextmanager
    def job(self, workers: int, name: str | None, fresh: bool, listener: Listener) -> Iterator[Job]:
        recipe = self.for_workers(workers, listener)
        identity = identify(recipe, self.fingerprints)
        name = choose_name(name, self.recipe_name, identity)
        with Run.held(self.storage, name, identity, fresh) as run:
            yield Job(run, recipe, self.splits, self.starts, self.trained_on)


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
    find_data: FindData = lambda _: (),
    first_format: bool = False,
) -> Plan:
    """With `first_format`, it is the plan of a run that was begun in format 1."""

    def opened(uri: str) -> Dataset:
        dataset = (
            open_first_format(uri, storage) if first_format else open_data(uri, storage, listener)
        )
        if dataset is None:
            raise UsageError(f"{uri} has changed since it was packed.")
        return dataset

    data = data or request.recipe.data
    if data is None:
        raise UsageError(
            f"{request.name} needs --data: a folder of class folders, or packed shards."
        )
    # Before the data is packed, which can take long.
    fit_to_budget(request.recipe, budget)
    base = opened(data)
    held_out = opened(eval_data) if eval_data else base
    splits = {"train": base.split("train"), "val": held_out.split("val")}
    if test:
        splits["test"] = _test_split(held_out)
    for split in splits.values():
        split.check_present()
    notes = list(request.notes)
    recipe = without_unused_stages(request.recipe, notes)
    if first_format and "framing" not in request.asked:
        recipe = recipe.model_copy(update={"framing": "centre"})
    starts = {name: find_start(name, recipe, find_model) for name in recipe.outside_starts}
    inherited = [trained_on(folder, storage, find_data) for folder in starts.values()]
    try:
        is_one_pack = held_out.fingerprint == base.fingerprint and base.manifest.format_version > 1
        splits, seen = _without_leaks(splits, inherited, is_one_pack, storage, notes)
        recipe = fit_to_budget(fit_to_data(replace(request, recipe=recipe), splits, notes), budget)
    finally:
        # What was left out may be why too little is left.
        for note in dict.fromkeys(notes):
            listener.note(note)

    copies, checksums = import_inputs(recipe, splits["train"], storage, starts)
    fingerprints = {"data": base.fingerprint, "eval_data": held_out.fingerprint} | checksums
    return Plan(request.name, recipe, storage, splits, copies, fingerprints, seen)


def _without_leaks(
    splits: dict[str, Split],
    inherited: list[TrainedOn],
    is_one_pack: bool,
    storage: Location,
    notes: list[str],
) -> tuple[dict[str, Split], TrainedOn]:
    """Each held-out split without what the model will have met before it, and all that it meets.

    Packing has kept the splits of one pack apart, and by their pixels, which are surer.
    """
    earlier = functools.reduce(TrainedOn.__or__, inherited, TrainedOn())
    if not earlier.is_complete:
        notes.append(
            "What a starting model was trained on is not known, so the scores are unchecked."
        )
    train = splits["train"]
    seen, kept = earlier | TrainedOn.of(train, read_contents(train, storage)), {"train": train}
    for name, split in splits.items():
        if name != "train":
            forbidden = (earlier if is_one_pack else seen).forbidden_in(name)
            kept[name], contents = without_seen(
                [(split, read_contents(split, storage))], forbidden, notes
            )
        if name == "val":
            seen |= TrainedOn.of(kept[name], contents)
    return kept, seen


def _test_split(dataset: Dataset) -> Split:
    if "test" not in dataset.manifest.splits:
        raise UsageError(f"{dataset.root} has no test split. Add one, or train with --no-test.")
    return dataset.split("test")

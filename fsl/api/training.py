"""`fsl train` and `fsl erase`: the commands that run stages on workers."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fsl.api.finding import find_classifier, find_data, find_model, find_storage
from fsl.api.notebook import PROGRESS
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.reports import DryRunReport, EraseReport, StageReport, TrainReport

if TYPE_CHECKING:
    from fsl.config.overrides import Request
    from fsl.data.opening import Data
    from fsl.launch.runtime import Cluster
    from fsl.stages.planning import RunOptions
    from fsl.stages.spec import RunSpec

type _Resolver = Callable[[bool], Request]
"""Given whether the request is to be read as format 1 did."""

_OF_THE_TEST = ("test", "baseline", "gain", "untrained", "gain_over_untrained")


def train(
    recipe: str,
    *,
    data: "Data | None" = None,
    eval_data: "Data | None" = None,
    storage: str | None = None,
    workers: int | None = None,
    name: str | None = None,
    budget: float = 1.0,
    fresh: bool = False,
    test: bool = True,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = PROGRESS,
) -> TrainReport:
    """Run a recipe's stages, or resume them, and score the best validated model once on test."""
    resolver = _resolver(recipe, overrides, listener)
    given = {"name": name, "budget": budget, "fresh": fresh, "test": test}
    options = run_options(storage, listener, data=data, eval_data=eval_data, **given)
    spec, shared = _run(resolver, options, workers, listener)
    result = spec.result()
    last = result.stages[spec.recipe.last_stage.name]
    assert last.validation
    return TrainReport(
        **shared,
        model=str(spec.run.model),
        fingerprint=spec.fingerprints["eval_data"],
        way=spec.recipe.way,
        shot=spec.recipe.shot,
        mirror=spec.recipe.model.mirror,
        checked=spec.trained_on.is_complete,
        validation=last.validation,
        **{key: getattr(result, key) if test else None for key in _OF_THE_TEST},
        images_per_second=last.images_per_second,
    )


def dry_run(
    recipe: str,
    *,
    storage: str | None = None,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = PROGRESS,
    **options: Any,
) -> DryRunReport:
    """What `train` would do with the same arguments, from a few timed steps. It leaves no run."""
    resolver = _resolver(recipe, overrides, listener)
    from fsl.stages.estimate import estimate

    with cluster_for(workers, listener) as cluster:
        spec = _plan(resolver, run_options(storage, listener, **options), cluster, listener)
        listener.activity("timing a few steps")
        if cluster is None:
            return estimate(spec, None)
        resources = cluster.capacity.resources(spec.world_size)
        if cluster.is_local:
            return estimate(spec, resources.cpus)
        from fsl.launch.trainer import Trainer, collect

        # The driver's node may have no GPU.
        with cluster.watching_nodes(replace(resources, workers=1)):
            trainer = Trainer(resources, cluster.start(spec.probe_files()[1:]))
            report: DryRunReport = collect(trainer.submit(estimate, spec, resources.cpus))
        return report


def erase(
    model: str,
    *,
    data: "Data",
    k: int | None = None,
    inpainter: str | None = None,
    storage: str | None = None,
    workers: int | None = None,
    name: str | None = None,
    budget: float = 1.0,
    fresh: bool = False,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = PROGRESS,
) -> EraseReport:
    """Make K erased copies of each training image, where the classifier `model` looks."""
    listener.activity("starting")
    from fsl.config.overrides import resolve_erasing
    from fsl.models.saving import read_card

    options = run_options(
        storage, listener, data=data, name=name, budget=budget, fresh=fresh, test=False
    )
    folder = find_classifier(model, options.storage)
    given = {"erase.k": k, "erase.inpainter": inpainter}
    given = {key: value for key, value in given.items() if value is not None}
    request = resolve_erasing(read_card(folder), str(folder), given | dict(overrides or {}))
    spec, shared = _run(lambda _: request, options, workers, listener)
    stage = shared["stages"][spec.recipe.last_stage.name]
    return EraseReport(
        **shared,
        shards=stage.output,
        images=spec.splits["train"].images,
        k=int(stage.measures["k"]),
        hole_share=stage.measures["hole_share"],
    )


def run_options(storage: str | None, listener: Listener, **given: Any) -> "RunOptions":
    from fsl.data.opening import uri_of
    from fsl.stages.planning import RunOptions

    root = find_storage(storage)
    given |= {key: uri_of(given.get(key), root, listener) for key in ("data", "eval_data")}
    return RunOptions(root, find_model=find_model, find_data=find_data, **given)


@contextmanager
def cluster_for(workers: int | None, listener: Listener) -> Iterator["Cluster | None"]:
    if workers == 0:
        yield None
        return
    from fsl.launch.runtime import Cluster

    with Cluster(workers, listener) as cluster:
        yield cluster


@contextmanager
def importing(*modules: str) -> Iterator[None]:
    """Beside a block that mostly waits, as Ray's start does."""
    with ThreadPoolExecutor(1) as thread:
        thread.map(importlib.import_module, modules)
        yield


def _resolver(recipe: str, overrides: Mapping[str, Any] | None, listener: Listener) -> _Resolver:
    listener.activity("starting")
    from fsl.config.overrides import RecipeFile

    if not isinstance(recipe, str | os.PathLike):
        raise UsageError(
            f"A recipe is a name or a YAML file, and not a {type(recipe).__name__}. A network of "
            'your own goes into a file, and overrides={"model.backbone": "fsl_module:Class"}.'
        )
    resolver = partial(RecipeFile(recipe).resolve, overrides or {})
    resolver(False).check_trains_a_model()
    return resolver


def _plan(
    resolver: _Resolver,
    options: "RunOptions",
    cluster: "Cluster | None",
    listener: Listener,
) -> "RunSpec":
    from fsl.stages.format1 import resumed_or_new
    from fsl.stages.planning import plan

    if cluster:
        options = replace(options, world_size=cluster.world_size)

    def make(listener: Listener, format1: bool) -> "RunSpec":
        return plan(resolver(format1), replace(options, format1=format1), listener)

    return resumed_or_new(make, options, resolver(False).name, listener)


def _run(
    resolver: _Resolver, options: "RunOptions", workers: int | None, listener: Listener
) -> tuple["RunSpec", dict[str, Any]]:
    """With the fields that both commands report."""
    from fsl.stages.runner import run_stages

    with ExitStack() as stack:
        cluster = stack.enter_context(cluster_for(workers, listener))
        spec = _plan(resolver, options, cluster, listener)
        stack.enter_context(spec.run.held(spec.stage_keys))
        is_finished, workers_end = spec.is_finished(), None
        if cluster and not is_finished:
            with importing("fsl.launch.trainer", "fsl.tracking.training"):
                storage_check = cluster.start(spec.probe_files())
            from fsl.launch.trainer import launched

            workers_end = stack.enter_context(launched(cluster, storage_check, spec, listener))
        from fsl.tracking.store import Store
        from fsl.tracking.training import TrainingLogger

        logger = TrainingLogger(store := Store(), spec, listener)
        if is_finished and logger.run.is_finished:
            listener.note(f"{spec.run.name} has already finished. --fresh runs it anew.")
        else:
            with logger.following():
                if is_finished:
                    listener.note(f"{spec.run.name} has finished. Completing its MLflow run.")
                elif workers_end:
                    workers_end.result()
                else:
                    run_stages(spec)
    result = spec.result()
    stages = {
        stage: StageReport(
            output=str(spec.run.storage / own.output),
            reused=stage in result.reused,
            **own.model_dump(exclude={"format_version", "output"}),
        )
        for stage, own in result.stages.items()
    }
    shared = {"name": spec.run.name, "run_id": logger.run.id, "tracking_uri": store.public_uri}
    return spec, shared | {"cpu_seconds": result.cpu_seconds, "stages": stages}

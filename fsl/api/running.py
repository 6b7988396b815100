"""`fsl train` and `fsl erase`: the commands that run stages on workers."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fsl.api.finding import find_classifier, find_data, find_model, find_storage
from fsl.listener import LOG, Listener
from fsl.reports import EraseReport, StageReport, TrainReport
from fsl.storage import Location

if TYPE_CHECKING:
    from fsl.pipeline.job import Job
    from fsl.pipeline.planning import Plan
    from fsl.pipeline.resolving import Request
    from fsl.pipeline.runs import Result


def train(
    recipe: str,
    *,
    data: str | None = None,
    eval_data: str | None = None,
    storage: str | None = None,
    workers: int | None = None,
    name: str | None = None,
    budget: float = 1.0,
    fresh: bool = False,
    test: bool = True,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = LOG,
) -> TrainReport:
    """Run a recipe's stages, or resume them, and score the best validated model once on test."""
    listener.activity("starting")
    from fsl.pipeline.resolving import resolve

    root, request = find_storage(storage), resolve(recipe, overrides or {})
    request.check_trains_a_model()
    options = {"data": data, "eval_data": eval_data, "budget": budget, "test": test}
    checked = _plan(request, root, workers, name, fresh, listener, options)
    job, result, shared = _run(checked, workers, name, fresh, listener)
    last = result.stages[job.recipe.last_stage]
    assert last.validation
    return TrainReport(
        **shared,
        model=str(job.run.model),
        fingerprint=checked.fingerprints["eval_data"],
        way=job.recipe.way,
        shot=job.recipe.shot,
        mirror=job.recipe.model.mirror,
        checked=checked.trained_on.is_complete,
        validation=last.validation,
        **{key: getattr(result, key) if test else None for key in ("test", "baseline", "gain")},
        images_per_second=last.images_per_second,
    )


def erase(
    model: str,
    *,
    data: str,
    k: int | None = None,
    inpainter: str | None = None,
    storage: str | None = None,
    workers: int | None = None,
    name: str | None = None,
    budget: float = 1.0,
    fresh: bool = False,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = LOG,
) -> EraseReport:
    """Make K erased copies of each training image, where the classifier `model` looks."""
    listener.activity("starting")
    from fsl.models.saving import read_card
    from fsl.pipeline.resolving import resolve_erasing

    root = find_storage(storage)
    folder = find_classifier(model, root)
    options = {"erase.k": k, "erase.inpainter": inpainter}
    given = {key: value for key, value in options.items() if value is not None}
    request = resolve_erasing(read_card(folder), str(folder), given | dict(overrides or {}))
    checked = _plan(
        request,
        root,
        workers,
        name,
        fresh,
        listener,
        {"data": data, "budget": budget, "test": False},
    )
    job, result, shared = _run(checked, workers, name, fresh, listener)
    stage = result.stages[job.recipe.last_stage]
    return EraseReport(
        **shared,
        shards=shared["stages"][job.recipe.last_stage].output,
        images=job.splits["train"].images,
        k=int(stage.measures["k"]),
        hole_share=stage.measures["hole_share"],
    )


def _plan(
    request: "Request",
    storage: Location,
    workers: int | None,
    name: str | None,
    fresh: bool,
    listener: Listener,
    options: dict[str, Any],
) -> "Plan":
    from fsl.pipeline.first_format import resumed_or_new
    from fsl.pipeline.planning import plan

    options = options | {"find_model": partial(find_model, storage=storage), "find_data": find_data}

    def make(listener: Listener, first_format: bool) -> "Plan":
        return plan(request, storage, listener, first_format=first_format, **options)

    if fresh:
        return make(listener, False)
    return resumed_or_new(
        make, lambda p: p.run_name(workers or 1, name), storage, request.name, name, listener
    )


class _Finished(NamedTuple):
    job: "Job"
    result: "Result"
    shared: dict[str, Any]
    """The fields that both commands report."""


def _run(
    checked: "Plan", workers: int | None, name: str | None, fresh: bool, listener: Listener
) -> _Finished:
    from fsl.pipeline.fitting import most_useful_workers
    from fsl.pipeline.job import work
    from fsl.tracking.store import Store
    from fsl.tracking.training import TrainingRecord

    with ExitStack() as stack:
        cluster = None
        if workers != 0:
            from fsl.cluster.runtime import find_cluster
            from fsl.cluster.train import Trainer

            cluster = stack.enter_context(find_cluster(workers, listener))
            most_useful = most_useful_workers(checked.recipe, checked.splits["train"])
            workers = workers or cluster.capacity.default_workers(most_useful)
            cluster.capacity.check_room(workers)
        listener.activity("opening MLflow")
        store = Store()
        job = stack.enter_context(checked.job(workers, name, fresh, listener))
        record = TrainingRecord(store, job, listener)
        if job.is_finished() and record.entry.is_finished:
            listener.note(f"{job.run.name} has already finished. --fresh runs it anew.")
        else:
            stack.enter_context(record.following(workers))
            if job.is_finished():
                listener.note(f"{job.run.name} has finished. Completing its MLflow run.")
            elif cluster:
                reach = stack.enter_context(cluster.started(job.landmarks()))
                seats = cluster.capacity.seats(workers)
                Trainer(cluster.capacity, seats, reach).train(job, listener)
            else:
                work(job)

    result = job.run.result()
    assert result
    stages = {
        stage: StageReport(
            output=str(job.run.storage / own.output),
            reused=stage in result.reused,
            **own.model_dump(exclude={"format_version", "output"}),
        )
        for stage, own in result.stages.items()
    }
    shared = {"name": job.run.name, "run_id": record.entry.id, "tracking_uri": store.public_uri}
    return _Finished(job, result, shared | {"cpu_seconds": result.cpu_seconds, "stages": stages})

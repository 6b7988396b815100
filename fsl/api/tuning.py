"""`fsl tune`."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from fsl.api.finding import find_data, find_model, find_storage
from fsl.listener import LOG, Listener
from fsl.reports import BestReport, TrialReport, TuneReport

if TYPE_CHECKING:
    from fsl.cluster.runtime import Cluster
    from fsl.searching.course import Course, Runner
    from fsl.tracking.searching import SearchRecord

# What a worker holds besides its pool: torch, activations and the validation images.
_WORKERS_OWN_GB = 1.5


def tune(
    search: str,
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
) -> TuneReport:
    """Run or resume a search, and score its winner once on test. `workers` is for each trial."""
    listener.activity("starting")
    from fsl.searching.settings import resolve_search

    root, (title, settings) = find_storage(storage), resolve_search(search, overrides or {})
    from fsl.pipeline.first_format import resumed_or_new
    from fsl.pipeline.planning import plan
    from fsl.searching.trainings import Planner

    options: dict[str, Any] = {"data": data, "eval_data": eval_data, "budget": budget, "test": test}
    options |= {"find_model": partial(find_model, storage=root), "find_data": find_data}
    title = f"tune-{title}"

    def make(listener: Listener, first_format: bool) -> Planner:
        return Planner(
            settings, partial(plan, storage=root, first_format=first_format, **options), listener
        )

    planner = (
        make(listener, False)
        if fresh
        else resumed_or_new(
            make, lambda p: p.run_name(title, workers or 1, name), root, title, name, listener
        )
    )
    from fsl.cluster.runtime import find_cluster
    from fsl.searching.course import Course
    from fsl.searching.ledger import Ledger
    from fsl.tracking.searching import SearchRecord
    from fsl.tracking.store import Store

    with ExitStack() as stack:
        cluster = None if workers == 0 else stack.enter_context(find_cluster(workers, listener))
        if cluster:
            cluster.capacity.check_room(workers or 1)
        listener.activity("opening MLflow")
        store = Store()
        trainings = stack.enter_context(planner.trainings(title, workers or 1, name, fresh))
        course = Course(trainings, Ledger(trainings.run.folder), listener)
        record = SearchRecord(store, course)
        if course.ledger.is_concluded(test) and record.entry.is_finished:
            listener.note(f"{trainings.run.name} has already finished. --fresh runs it anew.")
        else:
            stack.enter_context(record.following())
            if not course.ledger.is_concluded(test):
                course.complete(_runner(cluster, course, stack), test)
    return _report(course, record, store.public_uri, test)


def _runner(cluster: "Cluster | None", course: "Course", stack: ExitStack) -> "Runner":
    from fsl.cluster.train import Trainer
    from fsl.cluster.tune import InProcess, OnRay

    if cluster is None:
        return InProcess()
    trainings, search, capacity = course.trainings, course.trainings.search, cluster.capacity
    course.listener.activity("starting Ray")
    reach = stack.enter_context(cluster.started(trainings.landmarks()))
    workers = trainings.workers
    # NCCL cannot put two workers of one job on one GPU.
    share = search.gpus_per_trial if workers == 1 else 1.0
    pool_gb = max(probe.recipe.pool_gb for probe in trainings.planner.probes)
    fitting = capacity.at_once(workers, share, 1e9 * (pool_gb + _WORKERS_OWN_GB))
    # Optuna learns only from trials that have reported, so not all of them start at once.
    useful = search.count if search.cell(0) is not None else max(2, search.count // 2)
    at_once = min(search.concurrent or min(fitting, useful), capacity.room(share) // workers)
    return OnRay(
        lambda count: Trainer(capacity, capacity.seats(workers, count, share), reach),
        at_once,
        course.listener,
    )


def _report(course: "Course", record: "SearchRecord", tracking_uri: str, test: bool) -> TuneReport:
    from fsl.searching.course import BEST_RECIPE

    run, search = course.trainings.run, course.trainings.search
    trials = [
        TrialReport(
            **trial.model_dump(include={"number", "params", "state", "rescored", "error"}),
            run_id=record.child_entry(trial.number).id,
            length=trial.length(search),
            validation=trial.validation,
            test=trial.test if test else None,
            published=search.published_for(trial.params),
            test_by_seed=[score.accuracy for score in trial.tests if test],
        )
        for trial in course.ledger.ranked()
    ]
    files = {"model": str(run.model), "recipe": str(run.folder / BEST_RECIPE)}
    return TuneReport(
        name=run.name,
        run_id=record.entry.id,
        tracking_uri=tracking_uri,
        fingerprint=run.record.identity["fingerprints"]["eval_data"],
        trials=trials,
        best=BestReport(**dict(trials[0]), **files),
    )

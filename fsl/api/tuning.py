"""`fsl tune`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fsl.api.notebook import PROGRESS
from fsl.api.training import cluster_for, run_options
from fsl.listener import Listener
from fsl.reports import BestReport, TuneReport

if TYPE_CHECKING:
    from fsl.data.opening import Data


def tune(
    search: str,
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
) -> TuneReport:
    """Run or resume a search, and score its winner once on test. `workers` is for each trial."""
    listener.activity("starting")
    from fsl.tune.search import resolve_search

    title = f"tune-{resolve_search(search, overrides or {})[0]}"
    from fsl.models.saving import is_intact
    from fsl.stages.format1 import resumed_or_new
    from fsl.tune.planning import SearchSpec
    from fsl.tune.trials import BEST_RECIPE, TrialStore

    given = {"name": name, "budget": budget, "fresh": fresh, "test": test}
    options = run_options(storage, listener, data=data, eval_data=eval_data, **given)
    with cluster_for(1 if workers is None else workers, listener) as cluster:
        if cluster:
            options = replace(options, world_size=cluster.world_size)

        def make(listener: Listener, format1: bool) -> SearchSpec:
            _, settings = resolve_search(search, overrides or {}, format1)
            return SearchSpec(title, settings, replace(options, format1=format1), listener)

        spec = resumed_or_new(make, options, title, listener)
        listener.activity("opening MLflow")
        from fsl.tracking.store import Store
        from fsl.tune.logger import SearchLogger
        from fsl.tune.runner import SearchRunner

        store, run = Store(), spec.run
        with run.held({}):
            (trials := TrialStore(run.folder)).retry_unless_one_finished()
            is_done = trials.is_concluded(test) and is_intact(run.model)
            logger = SearchLogger(store, spec, trials, listener)
            if is_done and logger.run.is_finished:
                listener.note(f"{run.name} has already finished. --fresh runs it anew.")
            else:
                with logger.following():
                    if not is_done:
                        SearchRunner(spec, trials, cluster, listener).run(test)

    reports = [t.report(spec.search, logger.trial_run(t.number).id, test) for t in trials.ranked()]
    files = {"model": str(run.model), "recipe": str(run.folder / BEST_RECIPE)}
    assert trials.outcome
    return TuneReport(
        name=run.name,
        run_id=logger.run.id,
        tracking_uri=store.public_uri,
        fingerprint=spec.probes[0].fingerprints["eval_data"],
        trials=reports,
        best=BestReport(**dict(reports[0]), **files),
        gain=trials.outcome.gain if trials.outcome.is_tested == test else None,
    )

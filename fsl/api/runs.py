"""`fsl runs`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fsl.api.finding import find_storage
from fsl.errors import UsageError, suggest
from fsl.reports import ComparedRun, Deletion, RunSummary
from fsl.storage import Location

if TYPE_CHECKING:
    from fsl.stages.runs import Run


def list_runs(*, storage: str | None = None) -> list[RunSummary]:
    """The oldest first."""
    from fsl.stages.runs import Run

    return [summary for summary, _ in _summaries(Run.all(find_storage(storage)))]


def compare(names: Sequence[str], *, storage: str | None = None) -> list[ComparedRun]:
    from fsl.config.overrides import flatten

    pairs = _summaries(_named(names, find_storage(storage)))
    settings = [flatten(recipe) for _, recipe in pairs]
    keys = dict.fromkeys(key for own in settings for key in own if key != "summary")
    differing = [
        key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)
    ]
    return [
        ComparedRun(
            **dict(summary), settings={k.removeprefix("stages."): own.get(k) for k in differing}
        )
        for (summary, _), own in zip(pairs, settings, strict=True)
    ]


def clean(
    names: Sequence[str] = (),
    *,
    confirm: Callable[[list[Deletion]], bool],
    storage: str | None = None,
) -> list[Deletion]:
    """Delete the named runs, and what no other run needs, if `confirm` agrees. Returns those."""
    from fsl.stages.cleaning import delete, unneeded

    root = find_storage(storage)
    with ExitStack() as stack:
        for run in (runs := _named(list(dict.fromkeys(names)), root)):
            stack.enter_context(run.locked())
        if not ((shown := unneeded(root, runs)) and confirm(shown)):
            return []
        # A run may have started while the user was thinking.
        deletions = [each for each in unneeded(root, runs) if each in shown]
        delete(root, deletions)
    return deletions


def _named(names: Sequence[str], storage: Location) -> list["Run"]:
    from fsl.stages.runs import Run

    runs = []
    for name in names:
        if (run := Run.find(storage, name)) is None:
            known = (storage / "runs").folders()
            raise UsageError(
                f"{storage} has no run {name}. {suggest(name, known) if known else ''}"
            )
        runs.append(run)
    return runs


def _summaries(runs: list["Run"]) -> list[tuple[RunSummary, dict[str, Any]]]:
    """Each with its recipe, as far as that is stored."""
    from fsl.models.saving import CARD, ModelCard
    from fsl.tracking.store import Store
    from fsl.tune.trials import TrialStore

    summaries, logged = [], Store().runs_by_folder() if runs else {}
    for run in runs:
        result, trials = run.result(), TrialStore(run.folder)
        validation = test = None
        if result:
            validation, test = [*result.stages.values()][-1].validation, result.test
        elif trials.outcome:
            winner = trials.trials[trials.outcome.winner]
            validation, test = winner.rescored or winner.validation, winner.test
        info = found.info if (found := logged.get(str(run.folder))) else None
        card, identity = ModelCard.load_if_sound(run.model / CARD), run.record.identity
        folders = [f"runs/{run.name}", *run.stage_outputs()]
        summary = RunSummary(
            name=run.name,
            recipe=run.record.title or run.name.rpartition("-")[0] or identity["method"],
            status="FINISHED" if result or trials.outcome else info.status if info else "KILLED",
            run_id=info and info.run_id,
            bytes=sum(sum((run.storage / folder).sizes().values()) for folder in folders),
            task=card and f"{card.dimensions.way}-way {card.shot}-shot",
            fingerprint=identity["fingerprints"]["eval_data"],
            validation=validation,
            test=test,
        )
        summaries.append((summary, card.recipe if card else identity))
    return summaries

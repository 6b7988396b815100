"""A stage is made once: by this run, or by any earlier one that agrees in all that it reads."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsl.erasing import edge_connect
from fsl.erasing.copies import mend_erased
from fsl.errors import DamagedError
from fsl.models.saving import is_intact
from fsl.pipeline.runs import Run, StageRecord
from fsl.pipeline.workshop import Workshop
from fsl.records import digest
from fsl.storage import Location
from fsl.training.events import Activity, StageFinished, StageStarted

Make = Callable[[Location, Location], dict[str, Any]]
"""Fills the output folder, given a file for checkpoints. Returns fields of the stage's record."""


def reuse_or_make(
    run: Run,
    shop: Workshop,
    name: str,
    inputs: dict[str, Any],
    make: Make,
    files: tuple[str, ...],
    k: int | None = None,
) -> StageRecord:
    """An erase stage's `k` is outside its key: a stored one of at least that serves."""
    key = digest(inputs, run.record.code)[:20]
    own, shelf = run.folder / f"stages/{name}.json", run.storage / f"stages/{key}"
    checkpoint = run.folder / f"checkpoints/{name}.safetensors"

    def finished() -> StageRecord | None:
        """One that was deleted or damaged is made again."""
        for file in [own] if run.record.fresh else [own, _stored(shelf, k)]:
            with suppress(DamagedError):
                if (record := StageRecord.load(file)) and is_whole(run.storage, record):
                    return record
        return None

    # The leader looks, because another run might commit the stage between two workers' looks.
    record = shop.team.from_leader(finished)
    if record is None:
        output = f"stages/{key}/{run.record.attempt}" + (f"-k{k}" if k else "")
        settings = {part: value for part, value in inputs.items() if part != "shards"}
        started = StageStarted(stage=name, output=output, settings=settings)
        shop.events.send(started, Activity(text=f"{name}: loading images"))
        fields = make(run.storage / output, checkpoint)
        hardware = f"{shop.team.size} × {shop.hardware.describe()}"
        record = StageRecord(output=output, hardware=hardware, **fields)
        if shop.team.leads:
            record.store(_commit(shelf, k))
    # The others read the stage's output next, so they wait until it is there.
    shop.team.from_leader(lambda: record.store(own))
    if shop.team.leads:
        checkpoint.remove()
    summary = record.measures | {"cpu_seconds": record.cpu_seconds}
    if best := record.validation:
        summary |= {"best_val_accuracy": best.accuracy, "best_val_ci95": best.ci95}
    reused = is_reused(run, record)
    shop.events.send(
        StageFinished(stage=name, output=record.output, reused=reused, summary=summary, files=files)
    )
    return record


def is_whole(storage: Location, record: StageRecord) -> bool:
    folder = storage / record.output
    if "k" in record.measures:
        return mend_erased(folder)
    return is_intact(folder) or is_intact(folder, (edge_connect.WEIGHTS, edge_connect.CARD))


def is_reused(run: Run, record: StageRecord) -> bool:
    return run.record.attempt not in record.output


def _commit(shelf: Location, k: int | None) -> Location:
    return shelf / (f"k/{k}.json" if k else "stage.json")


def _stored(shelf: Location, k: int | None) -> Location:
    if k:
        names = (name for name in (shelf / "k").sizes() if name.endswith(".json"))
        stored = (int(name.removesuffix(".json")) for name in names)
        k = min((size for size in stored if size >= k), default=k)
    return _commit(shelf, k)

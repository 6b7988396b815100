"""What in a storage no kept run needs. Only folders that are named as fsl names them are seen."""

import re
from collections.abc import Iterator

from fsl.data.opening import stored_packs
from fsl.errors import UsageError
from fsl.models.saving import CARD, ModelCard
from fsl.reports import Deletion
from fsl.stages.cache import pointer_to
from fsl.stages.runs import Run, StageRecord
from fsl.storage import Location

_KEY, _ATTEMPT = re.compile(r"[0-9a-f]{20}"), re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}.*")


def unneeded(storage: Location, named: list[Run]) -> list[Deletion]:
    """The named runs too. Refuses one whose model a kept run starts from."""
    names = {run.name for run in named}
    kept = [run for run in Run.all(storage) if run.name not in names]
    inputs = {checksum: run.name for run in kept for checksum in run.inputs}

    def started_from_by(model: Location) -> str | None:
        # The same command finds its run only through the model that it names.
        card = ModelCard.load_if_sound(model / CARD)
        return inputs.get(card.weights_sha256) if card else None

    def folders() -> Iterator[tuple[Location, str]]:
        for run in named:
            home = storage / f"runs/{run.name}"
            models = [home / f"{name}/model" for name in home.folders()]
            # `fsl erase` finds a stage's model through its run.
            models += [storage / output for output in run.stage_outputs()]
            if other := next(filter(None, map(started_from_by, models)), None):
                raise UsageError(f"{other} starts from {run.name}. Name both, or keep both.")
            yield home, f"the run {run.name}"
        for run in kept:
            home = storage / f"runs/{run.name}"
            for name in sorted(set(home.folders()) - set(run.attempts())):
                if _ATTEMPT.fullmatch(name) and not started_from_by(home / f"{name}/model"):
                    yield home / name, f"{run.name} as it was before --fresh"
        outputs = {output for run in kept for output in run.stage_outputs()}
        awaited = {key for run in kept if not run.result() for key in run.record.stage_keys}
        attempts = tuple(run.record.attempt for run in kept)
        for key in filter(_KEY.fullmatch, (storage / "stages").folders()):
            for name in filter(_ATTEMPT.fullmatch, (storage / f"stages/{key}").folders()):
                is_used = key in awaited or name.startswith(attempts)
                output = f"stages/{key}/{name}"
                if not (is_used or output in outputs or started_from_by(storage / output)):
                    yield storage / output, "a stage that no run uses"
        for pack in stored_packs(storage):
            if _KEY.fullmatch(pack.root.uri.rpartition("/")[2]) and pack.fingerprint not in inputs:
                yield pack.root, "images packed on first use, which no run uses"

    return [
        Deletion(folder=str(folder), what=what, bytes=sum(folder.sizes().values()))
        for folder, what in folders()
    ]


def delete(storage: Location, deletions: list[Deletion]) -> None:
    paths = [deletion.folder.removeprefix(f"{storage}/") for deletion in deletions]
    for path in paths:
        (storage / path).remove_folder()
        if path.startswith("stages/"):
            _remove_pointers(storage, path)
    # A stage that --fresh made again had taken the place of one that is still there.
    keys = tuple(path.rpartition("/")[0] for path in paths if path.startswith("stages/"))
    for record in (record for run in Run.all(storage) for record in run.stage_records()):
        if record.output.startswith(keys):
            pointer = pointer_to(record.output, storage)
            if pointer.read_if_present() is None:
                record.store(pointer)


def _remove_pointers(storage: Location, output: str) -> None:
    pointer, entry = pointer_to(output, storage), storage / output.rpartition("/")[0]
    if (record := StageRecord.load_if_sound(pointer)) and record.output == output:
        pointer.remove()
    if not entry.sizes():
        entry.remove_folder()

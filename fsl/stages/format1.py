"""Runs and models of format 1, whose records say less than today's."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fsl.data.contents import read_contents
from fsl.data.leaks import TrainedOn
from fsl.data.manifest import Dataset
from fsl.data.opening import stored_packs
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.models.saving import CARD, ModelCard, read_card
from fsl.stages.runs import Run, name_stem
from fsl.storage import DiskLocation, Location, locate

if TYPE_CHECKING:
    from fsl.stages.planning import RunOptions

FindData = Callable[[str], Iterable[Location]]
"""From a fingerprint to the places where a data set that had it may still be."""

_UNKNOWN = TrainedOn(is_complete=False)


class _Spec(Protocol):
    @property
    def run(self) -> Run: ...


def resumed_or_new[S: _Spec](
    plan: Callable[[Listener, bool], S], options: "RunOptions", title: str, listener: Listener
) -> S:
    """A spec, by `plan`. If the same command resumes a run of format 1, it is that run's spec.

    Such a run saw centre squares, and splits that were drawn by another rule.
    """
    storage, stem = options.storage, options.name or name_stem(title)
    names = (name for name in (storage / "runs").folders() if name.startswith(stem))
    is_resumed = False
    with suppress(UsageError):
        if not options.fresh and _runs(storage, names):
            is_resumed = plan(Listener(), True).run.record.format_version == 1
    return plan(listener, is_resumed)


def _runs(storage: Location, names: Iterable[str]) -> list[Run]:
    runs = []
    for name in names:
        with suppress(UsageError):
            if (run := Run.find(storage, name)) and run.record.format_version == 1:
                runs.append(run)
    return runs


def trained_on(folder: Location, storage: Location, find_data: FindData) -> TrainedOn:
    """By its card; or else by the data of the run that made it, if that is still there."""
    card = read_card(folder)
    if card.trained_on:
        return card.trained_on
    if card.dimensions.is_untrained:
        return TrainedOn()
    places = [storage]
    if isinstance(folder, DiskLocation):
        places += [
            locate(p.parent) for p in Path(folder.uri).parents if p.name in ("runs", "stages")
        ]
    return _recovered(card.weights_sha256, list(dict.fromkeys(places)), find_data)


def _recovered(weights_sha256: str, places: list[Location], find_data: FindData) -> TrainedOn:
    def split_of(fingerprint: str, name: str) -> TrainedOn:
        packs = [pack for place in places for pack in stored_packs(place)]
        for root in [
            *(p.root for p in packs if p.fingerprint == fingerprint),
            *find_data(fingerprint),
        ]:
            with suppress(UsageError):
                if (dataset := Dataset.open(root)) and dataset.fingerprint == fingerprint:
                    split = dataset.split(name)
                    return TrainedOn.of(split, read_contents(split, places[0]))
        return _UNKNOWN

    for place in places:
        for run in _runs(place, (place / "runs").folders()):
            if weights_sha256 in _weights_made_by(run):
                given = run.record.identity["fingerprints"]
                parts = [split_of(given["data"], "train"), split_of(given["eval_data"], "val")]
                starts = {sha256 for key, sha256 in given.items() if key.endswith("_start")}
                parts += [
                    _recovered(sha256, places, find_data) for sha256 in starts - {weights_sha256}
                ]
                return reduce(TrainedOn.__or__, parts)
        for name in (place / "imports").folders():
            card = ModelCard.load_if_sound(place / f"imports/{name}/{CARD}")
            if card and card.weights_sha256 == weights_sha256 and card.dimensions.is_untrained:
                return TrainedOn()
    return _UNKNOWN


def _weights_made_by(run: Run) -> set[str]:
    result = run.result()
    folders = [
        run.model,
        *(run.storage / s.output for s in (result.stages.values() if result else ())),
    ]
    return {
        card.weights_sha256
        for folder in folders
        if (card := ModelCard.load_if_sound(folder / CARD))
    }

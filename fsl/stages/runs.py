"""A run's place on storage, and the records that let the same command resume it.

runs/NAME/run.json      the settings, and which attempt is current
runs/NAME/ATTEMPT/      events/, checkpoints/, stages/, model/, result.json
"""

import itertools
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from fsl.config.overrides import flatten
from fsl.config.recipe import Recipe
from fsl.errors import UsageError
from fsl.home import home
from fsl.records import Record, digest
from fsl.reports import Score
from fsl.storage import Location

_NAME = re.compile(r"\w[\w.-]{0,99}")


class RunRecord(Record):
    attempt: str
    identity: dict[str, Any]
    """The settings and data that make it this run and no other."""
    code: str
    """The version of the code that trains it."""
    fresh: bool
    title: str = ""
    """Its recipe's name, or its search's after `tune-`."""
    cache_scope: str = ""
    """If set, it shares stages only with its own trials."""
    stage_keys: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """Of a search: the checksums of the data and models that any of its trials may read."""


class StageRecord(Record):
    output: str
    """Its folder, within the storage."""
    validation: Score | None
    measures: dict[str, float] = Field(default_factory=dict)
    images_per_second: float
    cpu_seconds: float
    hardware: str


class Result(Record):
    stages: dict[str, StageRecord]
    reused: list[str]
    rescored: Score | None = None
    test: Score | None = None
    baseline: Score | None = None
    """Cosine prototypes on the model's own backbone, on the same episodes."""
    gain: Score | None = None
    """The paired difference between those two."""
    baseline_reading: str | None = None
    untrained: Score | None = None
    """The published weights that it started from, under a fitted head."""
    gain_over_untrained: Score | None = None
    difference: Score | None = None
    """The paired difference from the spec's `against`."""

    @property
    def cpu_seconds(self) -> float:
        """Reused stages included."""
        return sum(stage.cpu_seconds for stage in self.stages.values())


@dataclass(frozen=True)
class Run:
    storage: Location
    name: str
    record: RunRecord

    @classmethod
    def find(cls, storage: Location, name: str) -> "Run | None":
        record = RunRecord.load(_record_file(storage, name)) if _NAME.fullmatch(name) else None
        return cls(storage, name, record) if record else None

    @classmethod
    def all(cls, storage: Location) -> list["Run"]:
        """The oldest first."""
        runs = (cls.find(storage, name) for name in (storage / "runs").folders())
        return sorted((run for run in runs if run), key=lambda run: run.record.attempt)

    @classmethod
    def new(cls, storage: Location, name: str, **fields: Any) -> "Run":
        """Nothing is stored until it is held."""
        attempt = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        return cls(storage, name, RunRecord(attempt=attempt, **fields))

    def resumed(
        self, is_named: bool, is_finished: Callable[["Run"], bool], notes: list[str]
    ) -> "Run":
        """The stored run that this new one stands for, or else itself."""
        names = [self.name] if is_named else self._namesakes()
        load = RunRecord.load_if_sound if self.record.fresh else RunRecord.load
        records = {name: load(_record_file(self.storage, name)) for name in names}
        stored = max(
            (Run(self.storage, name, record) for name, record in records.items() if record),
            key=lambda run: (run.record.code == self.record.code, run.record.attempt),
            default=None,
        )
        if stored is None:
            return self
        if self.record.fresh:
            return replace(self, name=stored.name)
        stored._check_same(self.record.identity)
        if stored.record.code == self.record.code:
            return stored
        if not is_finished(stored):
            notes.append(f"{stored.name} was begun by other code of fsl, and goes on with this.")
            # What two versions have made together is neither's, so no other run may reuse it.
            return stored.changed(code=self.record.code, cache_scope=self.record.attempt)
        if is_named:
            notes.append(f"{self.name} is the work of other code of fsl. --fresh trains it anew.")
            return stored
        notes.append(f"{stored.name} is the work of other code of fsl, and stays as it is.")
        numbered = (f"{self.name}-{number}" for number in itertools.count(2))
        return replace(self, name=next(name for name in numbered if name not in names))

    def _namesakes(self) -> list[str]:
        """The runs that the same command began, under any version of the code."""
        pattern = re.compile(rf"{re.escape(self.name)}(-\d+)?")
        return [*filter(pattern.fullmatch, (self.storage / "runs").folders())]

    def changed(self, **fields: Any) -> "Run":
        return replace(self, record=self.record.model_copy(update=fields))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other processes on this machine."""
        file = home() / f"locks/run-{digest(str(self.storage), self.name)[:20]}"
        try:
            lock = FileLock(file).acquire(0)
        except Timeout:
            raise UsageError(
                f"{self.name} is already running. Wait, or give another --name."
            ) from None
        with lock:
            yield

    @contextmanager
    def held(self, stage_keys: dict[str, str]) -> Iterator[None]:
        """Make this attempt the current one. Earlier ones stay in place."""
        with self.locked():
            self.changed(stage_keys=tuple(stage_keys.values())).record.store(self.record_file)
            yield

    def _check_same(self, identity: dict[str, Any]) -> None:
        old, new = flatten(self.record.identity), flatten(identity)
        # A record from 0.1.0 may hold `gpu` keys, which `identify` leaves out.
        differences = [
            f"\n  {key}: {old.get(key, 'unset')} before, {new.get(key, 'unset')} now"
            for key in old | new
            if old.get(key) != new.get(key) and not key.startswith("gpu.")
        ]
        if differences:
            raise UsageError(
                f"The run {self.name} exists with other settings:{''.join(differences)}\n"
                "Choose another --name, or start anew with --fresh."
            )

    def attempts(self) -> list[str]:
        """The folders of this attempt: its own, and those of a search's trainings."""
        folders = (self.storage / f"runs/{self.name}").folders()
        return [folder for folder in folders if folder.startswith(self.record.attempt)]

    def stage_records(self) -> list[StageRecord]:
        """Of those that it has made or reused."""
        folders = (self.storage / f"runs/{self.name}/{each}/stages" for each in self.attempts())
        files = (
            folder / name for folder in folders for name in folder.sizes() if name.endswith(".json")
        )
        return [record for file in files if (record := StageRecord.load_if_sound(file))]

    def stage_outputs(self) -> set[str]:
        """Within the storage."""
        return {record.output for record in self.stage_records()}

    @property
    def inputs(self) -> set[str]:
        """The checksums of its data, and of the models and files that it starts from."""
        return {*self.record.identity["fingerprints"].values(), *self.record.inputs}

    def part(self, label: str) -> "Run":
        """A training within a search."""
        return self.changed(attempt=f"{self.record.attempt}-{label}", identity={}, fresh=False)

    @property
    def record_file(self) -> Location:
        return _record_file(self.storage, self.name)

    @property
    def folder(self) -> Location:
        return self.storage / f"runs/{self.name}/{self.record.attempt}"

    @property
    def events(self) -> Location:
        return self.folder / "events"

    @property
    def model(self) -> Location:
        return self.folder / "model"

    @property
    def result_file(self) -> Location:
        return self.folder / "result.json"

    def result(self) -> Result | None:
        return Result.load(self.result_file)


def _record_file(storage: Location, name: str) -> Location:
    return storage / f"runs/{name}/run.json"


def identify(recipe: Recipe, fingerprints: dict[str, str]) -> dict[str, Any]:
    """Defaults are left out, so that a later release may add settings and still resume the run."""
    without_effect = {"summary", "data", "gpu", "framing"}
    settings = recipe.model_dump(mode="json", exclude=without_effect, exclude_defaults=True)
    order = {"method": recipe.model.method, "stage_order": list(recipe.stages)}
    # Format 1 had only the centre, and no key for it.
    framing = {} if recipe.framing == "centre" else {"framing": recipe.framing}
    return settings | order | framing | {"fingerprints": fingerprints}


def name_stem(recipe_name: str) -> str:
    return re.sub(r"\W+", "-", recipe_name).strip("-")[:60] or "run"


def choose_name(given: str | None, recipe_name: str, identity: dict[str, Any]) -> str:
    if given is None:
        return f"{name_stem(recipe_name)}-{digest(identity)[:8]}"
    if not _NAME.fullmatch(given):
        raise UsageError(f"--name may hold letters, digits, '.', '_' and '-', but is {given}.")
    return given

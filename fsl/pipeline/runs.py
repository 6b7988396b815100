"""A run's place on storage, and the records that let the same command resume it.

runs/NAME/run.json                      the settings, and which attempt is current
runs/NAME/ATTEMPT/                      events/, checkpoints/, stages/, model/, result.json
stages/KEY/ATTEMPT/                     a stage's model, inpainter or erased copies
stages/KEY/stage.json                   written last, so a stage appears whole or not at all
stages/KEY/k/K.json                     the same, for an erase stage with K copies
"""

import functools
import hashlib
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

import fsl
from fsl.errors import UsageError
from fsl.home import home
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.resolving import flatten
from fsl.records import Record, digest
from fsl.reports import Score
from fsl.storage import Location

_NAME = re.compile(r"\w[\w.-]{0,99}")
_ENGINE = ("data/**/*.py", "erasing/*.py", "evaluation/*.py", "models/**/*.py", "training/*.py")
_ENGINE_FILES = (
    "hardware.py",
    "team.py",
    "pipeline/kept.py",
    "pipeline/recipe.py",
    "pipeline/*stage*.py",
    "pipeline/workshop.py",
)


class RunRecord(Record):
    attempt: str
    identity: dict[str, Any]
    """The settings and data that make it this run and no other."""
    code: str
    """Of the first start, so that the run finds its own stages after an upgrade."""
    fresh: bool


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
    """Cosine prototypes on the backbone that the last stage started from, on the same episodes."""
    gain: Score | None = None
    """The paired difference between those two."""

    @property
    def cpu_seconds(self) -> float:
        """Reused stages included."""
        return sum(stage.cpu_seconds for stage in self.stages.values())


@functools.cache
def code_hash() -> str:
    """Of the code that decides what a stage computes."""
    package = Path(fsl.__file__).parent
    files = sorted(file for pattern in (*_ENGINE, *_ENGINE_FILES) for file in package.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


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
    @contextmanager
    def held(
        cls, storage: Location, name: str, identity: dict[str, Any], fresh: bool
    ) -> Iterator["Run"]:
        """Start or resume the run. No other process on this machine can until the block ends."""
        try:
            lock = FileLock(home() / f"locks/run-{digest(str(storage), name)[:20]}").acquire(0)
        except Timeout:
            raise UsageError(f"{name} is already running. Wait, or give another --name.") from None
        with lock:
            yield cls._open(storage, name, identity, fresh)

    @classmethod
    def _open(cls, storage: Location, name: str, identity: dict[str, Any], fresh: bool) -> "Run":
        """A fresh attempt leaves earlier ones in place."""
        if not fresh and (run := cls.find(storage, name)):
            run._check_same(identity)
            return run
        attempt = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        record = RunRecord(attempt=attempt, identity=identity, code=code_hash(), fresh=fresh)
        record.store(_record_file(storage, name))
        return cls(storage, name, record)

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

    def part(self, label: str) -> "Run":
        """A run within this one. Its parts share stages, even if it reuses no others."""
        own = self.record
        code = digest(own.code, own.attempt) if own.fresh else own.code
        record = RunRecord(attempt=f"{own.attempt}-{label}", identity={}, code=code, fresh=False)
        return Run(self.storage, self.name, record)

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
    return settings | order | recipe.framing_key | {"fingerprints": fingerprints}


def name_stem(recipe_name: str) -> str:
    return re.sub(r"\W+", "-", recipe_name).strip("-")[:60] or "run"


def choose_name(given: str | None, recipe_name: str, identity: dict[str, Any]) -> str:
    if given is None:
        return f"{name_stem(recipe_name)}-{digest(identity)[:8]}"
    if not _NAME.fullmatch(given):
        raise UsageError(f"--name may hold letters, digits, '.', '_' and '-', but is {given}.")
    return given

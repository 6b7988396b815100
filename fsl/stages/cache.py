"""The stage cache: a stage is made once, by this run or by any earlier one with the same key.

stages/KEY/ATTEMPT/     a stage's model, inpainter or erased copies
stages/KEY/stage.json   written last, so a stage appears whole or not at all
stages/KEY/k/K.json     the same, for a stage with K erased copies
"""

from dataclasses import dataclass

from fsl.stages.base import Stage
from fsl.stages.runs import Run, StageRecord
from fsl.storage import Location


@dataclass(frozen=True)
class CacheEntry:
    run: Run
    stage: Stage
    key: str

    @property
    def output(self) -> str:
        """Where this run would make it, within the storage."""
        copies = self.stage.offered_copies
        return f"stages/{self.key}/{self.run.record.attempt}" + (f"-k{copies}" if copies else "")

    def find(self) -> StageRecord | None:
        """None too if the output was deleted or damaged."""
        for file in [self._own_file] + [self._best_shared_file()] * (not self.run.record.fresh):
            record = StageRecord.load_if_sound(file)
            if record and self.stage.is_intact(self.run.storage / record.output):
                return record
        return None

    def commit(self, record: StageRecord) -> None:
        # A scope's keys are new, so there it is also how trials find an earlier version's stages.
        if record.output == self.output or self.run.record.cache_scope:
            record.store(self._shared_file(self.stage.offered_copies))
        record.store(self._own_file)

    @property
    def _own_file(self) -> Location:
        return self.run.folder / f"stages/{self.stage.name}.json"

    def _shared_file(self, copies: int) -> Location:
        return _pointer(self.run.storage / f"stages/{self.key}", copies)

    def _best_shared_file(self) -> Location:
        if not (wanted := self.stage.offered_copies):
            return self._shared_file(0)
        names = (self.run.storage / f"stages/{self.key}/k").sizes()
        stored = (int(name.removesuffix(".json")) for name in names if name.endswith(".json"))
        return self._shared_file(min((k for k in stored if k >= wanted), default=wanted))


def pointer_to(output: str, storage: Location) -> Location:
    """The file through which other runs would find a stage's output."""
    entry, _, attempt = output.rpartition("/")
    return _pointer(storage / entry, int(attempt.partition("-k")[2] or 0))


def _pointer(entry: Location, copies: int) -> Location:
    return entry / (f"k/{copies}.json" if copies else "stage.json")

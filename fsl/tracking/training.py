"""A training's record in MLflow, which the driver copies from the workers' events."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from fsl.listener import Listener
from fsl.models.saving import FILES
from fsl.pipeline.job import Job
from fsl.tracking.entry import Entry
from fsl.tracking.relay import Relay, announce, following
from fsl.tracking.store import Store


class TrainingRecord:
    def __init__(self, store: Store, job: Job, listener: Listener) -> None:
        self._store, self._job, self._listener = store, job, listener
        run = job.run
        self.entry = Entry(store.client, store.find_or_create(store.runs, run.folder, run.name))
        self._relay = Relay(store, run)

    @contextmanager
    def following(self, workers: int) -> Iterator[None]:
        """Copy events while the block runs the workers, then their result."""
        job, entry, relay = self._job, self.entry, self._relay
        # An earlier start's events are logged, but not shown again.
        relay.read()
        with following(entry, self._catch_up, self._log_result, relay.abandon, self._listener):
            settings = job.recipe.model_dump(mode="json")
            fingerprints = job.run.record.identity["fingerprints"]
            entry.describe(settings | {"fingerprint": fingerprints})
            entry.tag({"fsl.workers": str(workers), "fsl.data": str(job.splits["train"].root)})
            text = yaml.safe_dump(settings, sort_keys=False)
            self._store.client.log_text(entry.id, text, "recipe.yaml")
            yield

    def _catch_up(self) -> None:
        announce(self._relay.read(), self._listener)
        self._relay.log(self.entry)

    def _log_result(self) -> None:
        result = self._job.run.result()
        assert result, "workers that return have stored a result"
        last = result.stages[self._job.recipe.last_stage]
        if last.validation:
            self._store.log_output(self.entry.id, self._job.run.model, FILES)
            self.entry.tag({"fsl.model": str(self._job.run.model)})
        self.entry.log_scores(
            {
                "val": last.validation,
                "test": result.test,
                "test_baseline": result.baseline,
                "test_gain": result.gain,
            }
        )
        self.entry.log(
            {"images_per_second": last.images_per_second, "cpu_seconds": result.cpu_seconds}
        )
        self.entry.tag({"fsl.hardware": last.hardware})

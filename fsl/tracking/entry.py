"""One MLflow run, to which anything may be logged twice and is recorded once."""

import itertools
import json
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from PIL.Image import Image

import fsl
from fsl.pipeline.resolving import flatten
from fsl.pipeline.runs import code_hash
from fsl.reports import Score


class Entry:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self.is_finished = run.info.status == "FINISHED"
        self.tags: dict[str, str] = dict(run.data.tags)
        self._params = set(run.data.params)
        self._last_steps: dict[str, int] = {
            key: max(point.step for point in client.get_metric_history(self.id, key))
            for key in run.data.metrics
        }

    def describe(self, settings: Mapping[str, Any]) -> None:
        """Parameters cannot change, so those of the first start stay."""
        params = [Param(k, str(v)) for k, v in flatten(settings).items() if k not in self._params]
        self._client.log_batch(self.id, params=params)
        self._params.update(param.key for param in params)

    def tag(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=list(itertools.starmap(RunTag, tags.items())))
        self.tags |= tags

    def log(self, values: Mapping[str, float], step: int = 0, at: float | None = None) -> None:
        """A resumed run repeats the steps since its checkpoint, and MLflow would keep both."""
        new = {key: v for key, v in values.items() if step > self._last_steps.get(key, -1)}
        if new:
            millis = int(1000 * (at or time.time()))
            self._client.log_batch(self.id, [Metric(k, v, millis, step) for k, v in new.items()])
            self._last_steps |= dict.fromkeys(new, step)

    def log_scores(self, scores: Mapping[str, Score | None]) -> None:
        for name, score in scores.items():
            if score:
                self.log({f"{name}_{key}": value for key, value in score.model_dump().items()})

    def log_picture(self, name: str, picture: Image) -> None:
        """Once among the artifacts, and once among the charts."""
        if (tag := f"fsl.picture.{name}") not in self.tags:
            self._client.log_image(self.id, picture, artifact_file=f"{name}.png")
            self._client.log_image(self.id, picture, key=name, synchronous=True)
            self.tag({tag: f"{name}.png"})

    def begin(self) -> None:
        self._client.update_run(self.id, "RUNNING")
        self.tag(_code_version())

    def end(self, error: BaseException | None = None) -> None:
        status = "FAILED" if isinstance(error, Exception) else "KILLED" if error else "FINISHED"
        if status == "FAILED":
            self.tag({"fsl.error": f"{type(error).__name__}: {error}"[-4000:]})
        elif "fsl.error" in self.tags:
            self._client.delete_tag(self.id, "fsl.error")
            del self.tags["fsl.error"]
        self._client.set_terminated(self.id, status)
        self.is_finished = error is None

    @contextmanager
    def running(self) -> Iterator[None]:
        """The status tells how the block ended."""
        try:
            self.begin()
            yield
        except BaseException as error:
            # If the store is what failed, the first error is still the one to report.
            with suppress(Exception):
                self.end(error)
            raise
        self.end()


def _code_version() -> dict[str, str]:
    tags = {"fsl.version": fsl.__version__, "fsl.code": code_hash()[:12]}
    checkout = Path(fsl.__file__).parent.parent
    commit = None
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            commit = subprocess.check_output(
                command, cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
        else:
            origin = json.loads(metadata.distribution("fsl").read_text("direct_url.json") or "{}")
            commit = origin.get("vcs_info", {}).get("commit_id")
    return tags | ({"mlflow.source.git.commit": commit} if commit else {})

"""One MLflow run, to which anything may be logged twice and is recorded once."""

import functools
import itertools
import json
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from PIL.Image import Image

import fsl
from fsl.config.overrides import flatten
from fsl.data.manifest import Split
from fsl.records import digest
from fsl.reports import Score

_LONGEST_TAG = 8000


class Point(NamedTuple):
    values: Mapping[str, float]
    step: int
    time: float


class RunLogger:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self.experiment: str = run.info.experiment_id
        self.name: str = run.info.run_name
        self.is_finished = run.info.status == "FINISHED"
        self.tags: dict[str, str] = dict(run.data.tags)
        self._datasets: dict[str, tuple[str, str]] = {}
        self._params = set(run.data.params)
        self._last_steps: dict[str, int] = {
            key: max(point.step for point in client.get_metric_history(self.id, key))
            for key in run.data.metrics
        }

    def log_params(self, settings: Mapping[str, Any]) -> None:
        """Parameters cannot change, so those of the first start stay."""
        params = [Param(k, str(v)) for k, v in flatten(settings).items() if k not in self._params]
        self._client.log_batch(self.id, params=params)
        self._params.update(param.key for param in params)

    def tag(self, tags: Mapping[str, str]) -> None:
        self._client.log_batch(self.id, tags=list(itertools.starmap(RunTag, tags.items())))
        self.tags |= tags

    def log(self, values: Mapping[str, float], step: int = 0) -> None:
        self.log_points([Point(values, step, time.time())])

    def log_points(self, points: Iterable[Point], *model_and_dataset: str | None) -> None:
        """A resumed run repeats the steps since its checkpoint, and MLflow would keep both."""
        metrics, last_steps = [], dict(self._last_steps)
        for values, step, at in points:
            for key, value in values.items():
                if step > last_steps.get(key, -1):
                    metrics.append(Metric(key, value, int(1000 * at), step, *model_and_dataset))
                    last_steps[key] = step
        if metrics:
            self._client.log_batch(self.id, metrics)
        self._last_steps = last_steps

    def log_scores(self, scores: Mapping[str, Score | None]) -> None:
        """They are its logged model's too. Each is a chart, so the rest is left to a file."""
        for name, score in scores.items():
            if score:
                values = {f"{name}_accuracy": score.accuracy, f"{name}_ci95": score.ci95}
                model, dataset = self.tags.get("fsl.model_id"), self._datasets.get(name, ())
                self.log_points([Point(values, 0, time.time())], model, *dataset)

    def log_data(self, splits: Mapping[str, Split], names: Mapping[str, str]) -> None:
        """`names` has each split's data set as the user named it."""
        contexts, inputs = {"train": "training", "val": "validation"}, []
        for key, split in splits.items():
            name = f"{names[key].rstrip('/').rpartition('/')[2][-100:]} {key}"
            kind = "s3" if split.root.uri.startswith("s3://") else "local"
            profile = {"num_rows": split.images, "classes": len(split.classes)}
            source, checksum = json.dumps({"uri": split.root.uri}), digest(split.checksums)[:12]
            dataset = Dataset(name, checksum, kind, source, profile=json.dumps(profile))
            context = InputTag("mlflow.data.context", contexts.get(key, key))
            self._datasets[key] = name, checksum
            inputs.append(DatasetInput(dataset, [context]))
        self._client.log_inputs(self.id, inputs)

    def describe(self, paragraphs: Iterable[str]) -> None:
        """In Markdown. Once the user has edited the description, it is theirs."""
        tags = self._client.get_run(self.id).data.tags
        present, text = tags.get("mlflow.note.content"), "\n\n".join(paragraphs)[:_LONGEST_TAG]
        if present is None or digest(present)[:8] == tags.get("fsl.described"):
            self.tag({"mlflow.note.content": text, "fsl.described": digest(text)[:8]})

    def log_picture(self, name: str, picture: Image) -> None:
        self._client.log_image(self.id, picture, artifact_file=f"{name}.png")

    def log_json(self, name: str, fields: dict[str, Any]) -> None:
        self._client.log_dict(self.id, fields, name)

    def log_yaml(self, name: str, fields: Mapping[str, Any]) -> None:
        self._client.log_text(self.id, yaml.safe_dump(fields, sort_keys=False), name)

    def log_table(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        """As MLflow's own `log_table` stores it, which would append to an earlier one."""
        if not rows:
            return
        # The UI shows no cells under a heading with a dot in it.
        columns = [heading.replace(".", " ") for heading in rows[0]]
        table = {"columns": columns, "data": [list(row.values()) for row in rows]}
        self._client.log_dict(self.id, table, f"{name}.json")
        listing = json.loads(self.tags.get("mlflow.loggedArtifacts", "[]"))
        if (own := {"path": f"{name}.json", "type": "table"}) not in listing:
            listing.append(own)
        self.tag({"mlflow.loggedArtifacts": json.dumps(listing)})

    def begin(self) -> None:
        self._client.update_run(self.id, "RUNNING")
        self.is_finished = False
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
        if not self.is_finished:
            self.end()


@functools.cache
def _code_version() -> dict[str, str]:
    tags = {"fsl.version": fsl.__version__, "mlflow.source.name": "fsl"}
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

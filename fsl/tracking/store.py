"""The MLflow store that every command uses."""

import os
import re
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException

from fsl.errors import UsageError, is_disk_full
from fsl.home import home
from fsl.models.saving import CARD, FILES, import_model, read_card
from fsl.records import digest
from fsl.storage import Location, locate, locate_output
from fsl.tracking import local
from fsl.tracking.flavour import add_flavour
from fsl.tracking.logger import RunLogger


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


@contextmanager
def _as_global_store(uri: str) -> Iterator[None]:
    """For `models:/`, MLflow looks in its global store whichever one it is given."""
    previous = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    # Put back, one that came from the environment would stay set for good.
    if previous == uri:
        yield
        return
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous)  # type: ignore[arg-type]


@contextmanager
def _local_copy(source: Location, files: Sequence[str]) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        for name in files:
            Path(folder, name).write_bytes((source / name).read())
        if CARD in files:
            add_flavour(Path(folder))
        yield folder


class Store:
    """Trainings and evaluations are in one experiment, and their shared stages in another."""

    def __init__(self) -> None:
        self.uri = tracking_uri()
        # What is printed ends up in job logs.
        self.public_uri = re.sub(r"(://[^/:@]+):[^/]*@", r"\1:***@", self.uri)
        self.is_server = self.uri.startswith(("http://", "https://"))
        file = None
        if self.uri.startswith("sqlite:///"):
            file = Path(locate_output(self.uri.removeprefix("sqlite:///").partition("?")[0]).uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fsl"
        try:
            # Processes that create one SQLite store together crash.
            with FileLock(home() / "locks/mlflow"):
                if file:
                    local.create(file)
                    local.follow_move(file, home())
                self.client = MlflowClient(self.uri)
                self.runs = self._experiment(name)
                self.stages = self._experiment(f"{name} stages")
        except (MlflowException, sqlite3.Error) as error:
            if is_disk_full(error):
                raise
            raise UsageError(
                f"Cannot use the MLflow store in MLFLOW_TRACKING_URI, {self.public_uri}: {error}\n"
                "Start its server, or unset the variable to use a local store."
            ) from error

    def _experiment(self, name: str) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            # Without a server, MLflow would put artifacts under the working directory.
            in_home = None if self.is_server else (home() / "artifacts").as_uri()
            artifacts = os.environ.get("MLFLOW_DEFAULT_ARTIFACT_ROOT") or in_home
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return self.client.create_experiment(name, artifacts, tags)
        if experiment.lifecycle_stage == "deleted":
            raise UsageError(
                f"The MLflow experiment {name} was deleted. Restore it, or set "
                "MLFLOW_EXPERIMENT_NAME to another name."
            )
        return str(experiment.experiment_id)

    def find(self, experiment: str, folder: Location) -> Run | None:
        """The run that records what is stored in `folder`."""
        found = self.client.search_runs([experiment], f"tags.`fsl.id` = '{digest(str(folder))}'")
        return found[0] if found else None

    def runs_by_folder(self) -> dict[str, Run]:
        found, token = dict[str, Run](), None
        while True:
            page = self.client.search_runs([self.runs], page_token=token)
            found |= {run.data.tags.get("fsl.folder", ""): run for run in page}
            if not (token := page.token):
                return found

    def curves(self, run_id: str) -> dict[str, list[tuple[int, float]]]:
        """Each metric's steps and values."""
        history = self.client.get_metric_history
        return {
            name: sorted((point.step, point.value) for point in history(run_id, name))
            for name in self.client.get_run(run_id).data.metrics
        }

    def find_trainer(self, model: Location) -> Run | None:
        """The run that logged these weights."""
        weights = read_card(model).weights_sha256[:12]
        if not weights.isalnum():
            return None
        found = self.client.search_runs([self.runs], f"tags.`fsl.weights` = '{weights}'")
        return found[0] if found else None

    def places_of_data(self, fingerprint: str) -> list[Location]:
        if not fingerprint.isalnum():
            return []
        runs = self.client.search_runs([self.runs], f"params.`fingerprint.data` = '{fingerprint}'")
        return [
            *map(locate, {run.data.tags["fsl.data"] for run in runs if "fsl.data" in run.data.tags})
        ]

    def logger(
        self, experiment: str, folder: Location, name: str, tags: dict[str, str] | None = None
    ) -> RunLogger:
        """Of the run that records `folder`, which is created if there is none."""
        tags = {"fsl.id": digest(str(folder)), "fsl.folder": str(folder), **(tags or {})}
        run = self.find(experiment, folder) or self.client.create_run(experiment, None, tags, name)
        return RunLogger(self.client, run)

    def log_output(self, run: RunLogger, source: Location, files: Sequence[str]) -> None:
        """A model goes into the artifact folder `model`, and anything else into `output`."""
        with _local_copy(source, files) as folder:
            self.client.log_artifacts(run.id, folder, "model" if CARD in files else "output")

    def log_model(self, run: RunLogger, source: Location) -> None:
        """Among the run's artifacts, and as a logged model, which the UI offers to register."""
        weights = read_card(source).weights_sha256[:12]
        if run.tags.get("fsl.weights") == weights:
            return
        with _local_copy(source, FILES) as folder:
            model = self.log_model_folder(run, folder)
        run.tag({"fsl.model": str(source), "fsl.model_id": model, "fsl.weights": weights})

    def log_model_folder(self, run: RunLogger, folder: str) -> str:
        """It has MLflow's files already. Returns the logged model's id."""
        client, name = self.client, re.sub(r"\W+", "-", run.name)
        params = {key: str(value) for key, value in read_card(locate(folder)).model}
        client.log_artifacts(run.id, folder, "model")
        model = client.create_logged_model(run.experiment, name, run.id, params=params).model_id
        client.log_model_artifacts(model, folder)
        client.finalize_logged_model(model, "READY")
        client.log_outputs(run.id, [LoggedModelOutput(model, 0)])
        return str(model)

    def register(self, model_id: str, name: str) -> str:
        """Returns the new version's URI."""
        try:
            with _as_global_store(self.uri):
                version = mlflow.register_model(f"models:/{model_id}", name).version
        except MlflowException as error:
            raise UsageError(f"Cannot register {name}: {error}") from error
        return f"models:/{name}/{version}"

    def fetch_model(self, uri: str) -> Location:
        """A local copy of the model at a `runs:/` or `models:/` URI."""
        if uri.startswith("runs:/") and uri.strip("/").count("/") == 1:
            uri = f"{uri.rstrip('/')}/model"
        with TemporaryDirectory() as folder:
            try:
                with _as_global_store(self.uri):
                    fetched = mlflow.artifacts.download_artifacts(uri, dst_path=folder)
            except (MlflowException, OSError) as error:
                raise UsageError(f"Cannot fetch {uri} from MLflow: {error}") from error
            if not Path(fetched, CARD).is_file():
                raise UsageError(f"{uri} is not an fsl model: it has no {CARD}.")
            return import_model(locate(fetched), locate(home()))

    def serve(self, port: int) -> NoReturn:
        """Become MLflow's server, on loopback only: it has no login."""
        command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", self.uri]
        command += ["--artifacts-destination", str(home() / "artifacts"), "--workers", "1"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        # Its job runners serve features that we do not use, at some hundred MB each.
        os.execve(
            sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        )

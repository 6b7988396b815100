"""Jobs on a head and two one-core nodes, with an MLflow server and an S3 server, on loopback."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from infra.rehearsal import BUCKET, rehearsal
from tests.helpers import TINY, TINY_SEARCH

pytestmark = [pytest.mark.stack, pytest.mark.ray]

CHECKOUT = Path(__file__).parents[2]
DATA = f"{BUCKET}/patterns"
# The pool holds less than a shard, so the workers stream three uneven shards between them.
STREAMED = [TINY, "pool_gb=0.00012", "episodic.steps=50", "episodic.validations=25", "--fresh"]
# Each validation waits this long for Ray Train, which leaves time for faults on any machine.
PACED = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1.5"}
ONE_TRAINING = ["trials=1", "rungs=1", "finalists=1"]


class Stage:
    """The cluster, and what the tests ask of it."""

    def __init__(self, cluster, folder):
        import boto3
        from mlflow import MlflowClient

        self.cluster, self.folder = cluster, folder
        cluster.start_s3()
        self.mlflow = cluster.start_mlflow()
        cluster.start_head("--include-log-monitor=false")
        self.nodes = [cluster.start_node(1) for _ in range(2)]
        self.client = MlflowClient(cluster.urls["mlflow"])
        self.s3 = boto3.client("s3", endpoint_url=cluster.urls["s3"])

    def start(self, *command, **changes):
        own = {"FSL_HOME": str(self.folder / "driver"), "HOME": str(self.folder)}
        return Command(command, self.cluster.environment | own | changes, self.folder)

    def submit(self, script, *arguments):
        submit = ["ray", "job", "submit", "--working-dir", ".", "--", "python", f"jobs/{script}.py"]
        return self.start(*submit, *arguments, "--json")

    def fsl(self, *arguments, **changes):
        """A driver beside the cluster, which a test can signal."""
        command = [sys.executable, "-m", "fsl", *arguments, "--json"]
        return self.start(*command, RAY_ADDRESS=self.cluster.ray_address, **changes)

    def train(self, name, *arguments, workers=2, **changes):
        options = ["--data", DATA, "--workers", workers, "--name", name]
        return self.fsl("train", *arguments, *options, **changes)

    def checkpoint(self, name):
        """What tells one of that run's checkpoints from the next."""
        found = self.s3.list_objects_v2(Bucket="fsl", Prefix=f"state/runs/{name}/")
        items = found.get("Contents", [])
        return [item["ETag"] for item in items if item["Key"].endswith("episodic.safetensors")]

    def until_it_trains(self, command, name):
        before = self.checkpoint(name)
        return command.until(lambda: self.checkpoint(name) not in ([], before))

    def weights(self, report):
        key = report["model"].removeprefix(f"{BUCKET}/") + "/model.json"
        return json.load(self.s3.get_object(Bucket="fsl", Key=key)["Body"])["weights_sha256"]

    def runs(self, condition=""):
        experiments = [each.experiment_id for each in self.client.search_experiments()]
        return self.client.search_runs(experiments, condition)

    def workers(self):
        """For each node, its processes that train."""
        found = [[] for _ in self.nodes]
        for node, own in zip(self.nodes, found, strict=True):
            for process in node.process.children(recursive=True):
                with suppress(psutil.Error):
                    own += [process] * ("RayTrainWorker" in " ".join(process.cmdline()[:1]))
        return found

    def check_one_whole_run(self, report):
        (run,) = self.runs(f"attributes.run_name = '{report['name']}'")
        assert (run.info.run_id, run.info.status) == (report["run_id"], "FINISHED")
        for run_id, key in [
            (run.info.run_id, "episodic/loss"),
            (run.data.tags["fsl.stage.episodic"], "loss"),
        ]:
            steps = sorted(point.step for point in self.client.get_metric_history(run_id, key))
            assert steps == [*range(1, 51)]
        assert not self.runs("attributes.status = 'RUNNING'")


class Command:
    def __init__(self, command, environment, folder):
        self._log = folder / f"command-{time.monotonic_ns()}.log"
        with self._log.open("w") as file:
            self.process = subprocess.Popen(
                [*map(str, command)], cwd=CHECKOUT, env=environment, stdout=file, stderr=file
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.5)
        return self

    def status(self):
        try:
            return self.process.wait(400)
        except subprocess.TimeoutExpired:
            pytest.fail(self.output)
        finally:
            self.process.kill()

    def report(self):
        assert self.status() == 0, self.output
        return next(json.loads(line) for line in self.output.splitlines() if line.startswith('{"'))


@pytest.fixture(scope="module")
def stage(patterns_folder):
    with rehearsal() as (cluster, folder):
        stage = Stage(cluster, folder)
        # Three uneven train shards, and two each for val and test.
        packed = stage.submit("pack", patterns_folder, DATA, "--shard-images", 100).report()
        assert packed["splits"]["train"]["shards"] == 3
        yield stage


@pytest.fixture(scope="module")
def undisturbed(stage):
    job = stage.submit("train", *STREAMED, "--data", DATA, "--workers", 2)
    return job.until(lambda: all(stage.workers())).report()


def test_a_job_trains_on_two_nodes_and_its_model_is_scored_from_mlflow_alone(stage, undisturbed):
    stage.check_one_whole_run(report := undisturbed)
    assert report["test"]["accuracy"] > 0.6 and report["model"].startswith(BUCKET)
    options = ["--data", DATA, "--episodes", 50, "--storage", f"{BUCKET}/empty"]
    scored = stage.submit("evaluate", f"runs:/{report['run_id']}/model", *options).report()
    assert scored["accuracy"] == pytest.approx(report["test"]["accuracy"], abs=0.002)


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["trials=3", "finalists=1"], marks=pytest.mark.thorough),
        pytest.param(["--workers", 2, *ONE_TRAINING], marks=pytest.mark.slow),
    ],
    ids=["one-device-trials", "two-worker-trials"],
)
def test_a_job_searches_on_two_nodes_and_holds_no_cpu_afterwards(stage, arguments):
    report = stage.submit("tune", TINY_SEARCH, "--data", DATA, *arguments).report()
    children = stage.runs(f"tags.mlflow.parentRunId = '{report['run_id']}'")
    assert {run.info.run_id for run in children} == {t["run_id"] for t in report["trials"]}
    assert not stage.runs("attributes.status = 'RUNNING'")
    card = stage.client.download_artifacts(report["run_id"], "model/model.json", stage.folder)
    assert json.loads(Path(card).read_text())["weights_sha256"] == stage.weights(report["best"])
    assert report["best"]["test"]["accuracy"] > 0.6
    options = ["--data", DATA, "--episodes", 50, "--storage", f"{BUCKET}/empty"]
    scored = stage.fsl("evaluate", f"runs:/{report['run_id']}/model", *options).report()
    assert scored["accuracy"] == pytest.approx(report["best"]["test"]["accuracy"], abs=0.002)
    ask = "import ray; ray.init(); print('free', ray.available_resources()['CPU'])"
    free = stage.start(sys.executable, "-c", ask, RAY_ADDRESS=stage.cluster.ray_address)
    assert free.status() == 0 and "free 2.0" in free.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--workers", 3], "3 workers on 2 CPU"), (["--storage", "results"], "Ray deletes")],
)
def test_a_job_that_cannot_succeed_fails_before_any_run(stage, arguments, message):
    before = len(stage.runs())
    job = stage.submit("train", TINY, "--data", DATA, *arguments)
    assert job.status() != 0 and message in job.output and "Traceback" not in job.output
    assert len(stage.runs()) == before


@pytest.mark.slow
def test_a_node_that_cannot_read_the_data_is_named(stage):
    blind = stage.cluster.start_node(1, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    command = stage.train("blind", TINY)
    status = command.status()
    blind.stop()
    assert status == 2 and "Give every node a role" in command.output
    assert "Ray Train worker" not in command.output


@pytest.mark.slow
def test_a_run_waits_for_nodes_loses_its_driver_a_worker_and_a_node_and_ends_the_same(
    stage, undisturbed
):
    """One run meets them all, as each start takes longer than its training."""
    while stage.nodes:
        stage.nodes.pop().stop()
    command = stage.train("hurt", *STREAMED, **PACED)
    command.until(lambda: "Waiting for nodes to join" in command.output)
    stage.nodes += [stage.cluster.start_node(1) for _ in range(2)]

    stage.until_it_trains(command, "hurt").process.kill()
    command = stage.train("hurt", *STREAMED[:-1], FSL_NODES="[{count: 2, cpus: 1}]", **PACED)
    # Ray keeps the first driver's reservation for 180 seconds, which must not hold up the second.
    command.until(lambda: "loading images" in command.output, 150)

    stage.until_it_trains(command, "hurt")
    stage.workers()[0][0].kill()
    command.until(lambda: "A worker was lost" in command.output)

    stage.until_it_trains(command, "hurt")
    stage.nodes.pop().stop(at_once=True)
    command.until(lambda: "Waiting for nodes to join" in command.output)
    stage.nodes.append(stage.cluster.start_node(1))

    stage.check_one_whole_run(report := command.report())
    assert command.output.count("A worker was lost") == 2
    assert stage.weights(report) == stage.weights(undisturbed)


@pytest.mark.slow
def test_a_run_outlasts_a_node_that_is_gone_for_good_and_mlflow_that_is_away_for_a_minute(stage):
    command = stage.until_it_trains(stage.train("shrunk", *STREAMED, **PACED), "shrunk")
    stage.mlflow.stop(at_once=True)
    back_at = time.monotonic() + 60
    stage.nodes.pop().stop(at_once=True)
    command.until(
        lambda: "Waiting for MLflow" in command.output and time.monotonic() > back_at, 400
    )
    stage.mlflow = stage.cluster.start_mlflow()

    stage.check_one_whole_run(command.report())
    assert "Going on with 1 worker" in command.output

"""A cluster on this machine: Ray nodes, an MLflow server and an S3 server, all on loopback.

`make cluster` runs it until Ctrl-C. Its state is then deleted. The cluster's tests use it too.
"""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil

BUCKET = "s3://fsl"

_SCRIPTS = Path(sys.executable).parent
_SECONDS_TO_START, _SECONDS_TO_STOP = 180, 30
# Ray gives a node 30 seconds, with no setting for more, and a cold disk can take longer.
_STARTS_OF_RAY = 3
_OBJECT_STORE_BYTES = 100_000_000
_AGENTS_PORTS = (
    "dashboard-agent-listen",
    "dashboard-agent-grpc",
    "metrics-export",
    "runtime-env-agent",
)
_ON_THIS_HOST = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # At Ray's default, any other busy process on this host starves the workers.
    "RAY_worker_niceness": "0",
    "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    "NCCL_SOCKET_IFNAME": socket.if_indextoname(1),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": "rehearsal",
    "AWS_SECRET_ACCESS_KEY": "rehearsal",
    "AWS_DEFAULT_REGION": "us-east-1",
}
_OF_ANOTHER_CLUSTER = (
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "AWS_ENDPOINT_URL_S3",
    "MLFLOW_S3_ENDPOINT_URL",
    "MLFLOW_DEFAULT_ARTIFACT_ROOT",
    "RAY_ADDRESS",
    "FSL_NODES",
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A process and all that it starts."""

    def __init__(self, command: list[object], environment: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as file:
            self.process = psutil.Popen(
                [str(part) for part in command],
                env=environment,
                cwd=log.parent,
                stdout=file,
                stderr=subprocess.STDOUT,
                # Ctrl-C then reaches only this script, which stops them in order.
                process_group=0,
            )

    def has_logged(self, text: str) -> bool:
        return text in self.log.read_text()

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.2)
        raise RuntimeError(f"{self.log.stem} did not start:\n{self.log.read_text()[-3000:]}")

    def stop(self, at_once: bool = False) -> None:
        if self.process.poll() is not None:
            return
        family = [self.process, *self.process.children(recursive=True)]
        if not at_once:
            self.process.terminate()
            with suppress(psutil.TimeoutExpired):
                self.process.wait(_SECONDS_TO_STOP)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()


class Rehearsal:
    def __init__(self, folder: Path) -> None:
        self._folder, self._servers = folder, list[Server]()
        self._ports = {name: free_port() for name in ("s3", "mlflow", "ray", "jobs")}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self._ports.items()}
        self.ray_address = f"127.0.0.1:{self._ports['ray']}"
        self.settings = _ON_THIS_HOST | {
            "PATH": f"{_SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            "AWS_ENDPOINT_URL": self.urls["s3"],
            "MLFLOW_TRACKING_URI": self.urls["mlflow"],
            "FSL_STORAGE": f"{BUCKET}/state",
            "RAY_API_SERVER_ADDRESS": self.urls["jobs"],
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        """For a shell that uses the cluster."""
        inherited = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_CLUSTER}
        self.environment = inherited | self.settings

    def _start(self, name: str, *command: object, **changes: str) -> Server:
        home = self._folder / f"{len(self._servers)}-{name}"
        home.mkdir()
        # Without this file in its HOME, Ray asks cloud metadata addresses where it is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        own = {
            "HOME": str(home),
            "FSL_HOME": str(home),
            # Real nodes share no folder, so nothing may pass between these through one.
            "TMPDIR": str(home),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        server = Server(list(command), self.environment | own | changes, home / f"{name}.log")
        self._servers.append(server)
        return server

    def start_s3(self) -> Server:
        server = self._start("s3", "moto_server", "-H", "127.0.0.1", "-p", self._ports["s3"])
        bucket = f"{self.urls['s3']}/{BUCKET.removeprefix('s3://')}"
        server.wait_until(lambda: _ask(urllib.request.Request(bucket, method="PUT")))
        return server

    def start_mlflow(self) -> Server:
        options = {
            "backend-store-uri": f"sqlite:///{self._folder}/mlflow.db",
            "artifacts-destination": f"{BUCKET}/mlflow",
            "host": "127.0.0.1",
            "port": self._ports["mlflow"],
            "workers": 1,
        }
        server = self._start(
            "mlflow", "mlflow", "server", *(f"--{k}={v}" for k, v in options.items())
        )
        server.wait_until(lambda: _ask(f"{self.urls['mlflow']}/health"))
        return server

    def start_head(self, *options: str, **changes: str) -> Server:
        """It takes no training."""
        settings = {
            "num-cpus": 0,
            "num-gpus": 0,
            "port": self._ports["ray"],
            "dashboard-port": self._ports["jobs"],
            # A node that has to learn these from its agents gives them only 15 seconds to start.
            **{f"{name}-port": free_port() for name in _AGENTS_PORTS},
            "min-worker-port": 0,
            "max-worker-port": 0,
            "object-store-memory": _OBJECT_STORE_BYTES,
            "temp-dir": self._folder / "ray",
        }
        own = (f"--{key}={value}" for key, value in settings.items())
        return self._start_ray("ray", "start", "--head", "--block", *own, *options, **changes)

    def start_node(self, cpus: int, **changes: str) -> Server:
        script = Path(__file__).resolve().with_name("rehearsal_node.py")
        ports = (free_port() for _ in _AGENTS_PORTS)
        arguments = self.ray_address, cpus, _OBJECT_STORE_BYTES, *ports
        return self._start_ray(sys.executable, script, *arguments, **changes)

    def _start_ray(self, *command: object, **changes: str) -> Server:
        for _ in range(_STARTS_OF_RAY):
            server = self._start("ray", *command, **changes)
            try:
                server.wait_until(partial(server.has_logged, "Ray runtime started"))
                return server
            except RuntimeError:
                if not server.has_logged("timed out during startup"):
                    raise
            # Its raylet and agents would keep their ports.
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)
        raise RuntimeError(f"Ray timed out in {_STARTS_OF_RAY} starts. Close other programs.")

    def stop(self) -> None:
        while self._servers:
            self._servers.pop().stop()


def _ask(request: str | urllib.request.Request) -> bool:
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxies.open(request, timeout=5):
        return True


@contextmanager
def rehearsal() -> Iterator[tuple[Rehearsal, Path]]:
    # Directly in /tmp, as Ray's sockets need short paths.
    with TemporaryDirectory(prefix="fsl-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Rehearsal(Path(folder))
        try:
            yield cluster, Path(folder)
        finally:
            cluster.stop()


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), rehearsal() as (cluster, folder):
        print("Starting S3, MLflow and Ray.", flush=True)
        cluster.start_s3()
        cluster.start_mlflow()
        cluster.start_head()
        cluster.start_node(joblib.cpu_count())
        lines = [f"export {name}={shlex.quote(value)}" for name, value in cluster.settings.items()]
        (folder / "env").write_text(
            "\n".join([f"unset {' '.join(_OF_ANOTHER_CLUSTER)}", *lines, ""])
        )
        submit = "ray job submit --working-dir . -- python"
        print(
            f"""
In another terminal, in this folder:

    source {folder}/env
    {submit} jobs/train.py glyphs --workers 2 --name first
    {submit} jobs/evaluate.py first --data builtin:glyphs --shot 5
    {submit} jobs/tune.py glyphs

MLflow is at {cluster.urls["mlflow"]}, and Ray's dashboard at {cluster.urls["jobs"]}.
Ctrl-C stops everything, and deletes these runs.""",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    main()

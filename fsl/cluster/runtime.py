"""The user's Ray cluster, or a local one that starts and stops with the command."""

import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import ray
import torch

from fsl.errors import UsageError

# Data never passes through the object store, for which Ray would reserve a third of the memory.
_OBJECT_STORE_BYTES = 100_000_000


@dataclass(frozen=True)
class Cluster:
    cpus_by_node: list[int]
    gpus: int
    is_local: bool

    def default_workers(self, most_useful: int) -> int:
        return max(1, min(self.gpus, most_useful))

    def has_room(self, workers: int) -> bool:
        return workers <= (self.gpus or sum(self.cpus_by_node))

    def check_room(self, workers: int) -> None:
        """One machine cannot grow, and Ray would wait for it for ever."""
        if self.is_local and not self.has_room(workers):
            have = f"{self.gpus} GPU(s)" if self.gpus else f"{self.cpus_by_node[0]} CPU core(s)"
            raise UsageError(f"Cannot run {workers} workers on {have}. Lower --workers.")

    def cpus_per_worker(self, workers: int) -> int:
        """As many as still let every worker fit on some node. A GPU's worker needs one."""
        sizes = range(1, 2 if self.gpus else max(self.cpus_by_node) + 1)
        fitting = (n for n in sizes if sum(cpus // n for cpus in self.cpus_by_node) >= workers)
        return max(fitting, default=1)

    @contextmanager
    def started(self) -> Iterator[dict[str, str]]:
        """Yields the environment variables that workers need."""
        if not self.is_local:
            yield {}
            return
        with TemporaryDirectory(prefix="fsl-ray-") as ray_home:
            # Unless its HOME has this file, Ray's head asks cloud metadata addresses where it is.
            Path(ray_home, "ray_bootstrap_config.yaml").write_text("{}")
            user_home = str(Path.home())
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
            try:
                os.environ["HOME"] = ray_home
                try:
                    _init(
                        address="local",
                        num_cpus=self.cpus_by_node[0],
                        num_gpus=self.gpus,
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                    )
                finally:
                    os.environ["HOME"] = user_home
                yield {"HOME": user_home}
            finally:
                ray.shutdown()


@contextmanager
def find_cluster() -> Iterator[Cluster]:
    """Connects to the cluster at RAY_ADDRESS, which a Ray job has. A local one starts later."""
    connects = bool(os.environ.get("RAY_ADDRESS")) and not ray.is_initialized()
    if not connects and not ray.is_initialized():
        yield Cluster([joblib.cpu_count()], torch.cuda.device_count(), is_local=True)
        return
    try:
        if connects:
            _init()
    except ConnectionError as error:
        address = os.environ["RAY_ADDRESS"]
        raise UsageError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS.") from error
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = sum(int(node.get("GPU", 0)) for node in nodes)
        yield Cluster([int(node.get("CPU", 0)) for node in nodes], gpus, is_local=False)
    finally:
        if connects:
            ray.shutdown()


def _init(**options: object) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)  # type: ignore[arg-type]
    # Ray puts its own in the caller's place.
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)

"""The user's Ray cluster, or a local one that starts and stops with the command."""

import logging
import os
import secrets
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil
import ray
import torch

from fsl.cluster.capacity import Capacity, Nodes, Seats, declared_capacity
from fsl.cluster.reach import Reach
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.storage import Location

# Data never passes through the object store, for which Ray would reserve a third of the memory.
_OBJECT_STORE_BYTES = 100_000_000
_SECONDS_BETWEEN_LOOKS = 2


@dataclass(frozen=True)
class Cluster:
    capacity: Capacity
    is_local: bool

    @contextmanager
    def started(self, landmarks: Iterable[Location]) -> Iterator[Reach]:
        """Refuses a cluster in which some node cannot read those files."""
        if self.is_local:
            with self._local_ray() as environment:
                yield Reach.of([], environment)
        else:
            reach = Reach.of(landmarks, {})
            reach.check_nodes()
            yield reach

    @contextmanager
    def _local_ray(self) -> Iterator[dict[str, str]]:
        """Yields the environment variables that workers need."""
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
                        num_cpus=self.capacity.nodes[0].cpus,
                        num_gpus=self.capacity.gpus,
                        include_dashboard=False,
                        object_store_memory=_OBJECT_STORE_BYTES,
                    )
                finally:
                    os.environ["HOME"] = user_home
                yield {"HOME": user_home}
            finally:
                ray.shutdown()


@contextmanager
def find_cluster(workers: int | None, listener: Listener) -> Iterator[Cluster]:
    """Connects to the cluster at RAY_ADDRESS, which a Ray job has. A local one starts later."""
    connects = bool(os.environ.get("RAY_ADDRESS")) and not ray.is_initialized()
    if not connects and not ray.is_initialized():
        cpus, memory = joblib.cpu_count(), psutil.virtual_memory().available
        machine = Nodes(cpus=cpus, gpus=torch.cuda.device_count(), memory=memory)
        yield Cluster(Capacity([machine], remedy="", is_limit=True), is_local=True)
        return
    try:
        if connects:
            _init()
    except ConnectionError as error:
        address = os.environ["RAY_ADDRESS"]
        raise UsageError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS.") from error
    try:
        yield Cluster(_capacity(workers or 1, listener), is_local=False)
    finally:
        if connects:
            ray.shutdown()


def _capacity(workers: int, listener: Listener) -> Capacity:
    if declared := declared_capacity(ray.get_runtime_context().gcs_address):
        return declared
    if (present := present_capacity()).room():
        return present
    # A head that takes no training is sure to expect nodes. They are taken to be like the first.
    wait_for(Seats(1, 1, 0), listener)
    nodes = [kind.model_copy(update={"count": workers}) for kind in present_capacity().nodes]
    return Capacity(nodes, is_limit=True)


def present_capacity() -> Capacity:
    alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return Capacity(
        [
            Nodes(
                cpus=int(has.get("CPU", 0)),
                gpus=int(has.get("GPU", 0)),
                memory=int(has.get("memory", 0)) or None,
            )
            for has in alive
        ]
    )


def wait_for(seats: Seats, listener: Listener, give_up: Callable[[], bool] = bool) -> bool:
    """Until the seats are free. Asking for them is also what makes an autoscaler add nodes."""
    group = ray.util.placement_group([seats.resources] * seats.workers)
    try:
        has_said = False
        while not group.wait(_SECONDS_BETWEEN_LOOKS):
            listener.activity(f"waiting for room for {seats.workers} worker(s)")
            # Each time, as a node that has died counts as present for a while.
            if not has_said and present_capacity().room(cpus=seats.cpus) < seats.workers:
                listener.note(f"Waiting for nodes to join, to run {seats.workers} worker(s).")
                has_said = True
            if give_up():
                return False
        return True
    finally:
        ray.util.remove_placement_group(group)


def _init(**options: object) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)  # type: ignore[arg-type]
    # Ray puts its own in the caller's place.
    if signal.getsignal(signal.SIGTERM) is not handler:
        signal.signal(signal.SIGTERM, handler)

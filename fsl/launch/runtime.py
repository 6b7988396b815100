"""The user's Ray cluster, or a local one that starts and stops with the command."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import psutil
import ray
import torch

from fsl.config.recipe import Recipe
from fsl.data.manifest import Split
from fsl.errors import FslError, UsageError
from fsl.launch.resources import Capacity, Nodes, WorkerResources, declared_capacity
from fsl.launch.storage_check import StorageCheck
from fsl.launch.world_size import default_world_size
from fsl.listener import Listener
from fsl.storage import Location

# Data never passes through the object store, for which Ray would reserve a third of the memory.
_OBJECT_STORE_BYTES = 100_000_000
_SECONDS_BETWEEN_LOOKS = 2
_STARTS = 3


class Cluster(ExitStack):
    """The one at RAY_ADDRESS, which a Ray job has, or else this machine."""

    def __init__(self, workers: int | None, listener: Listener) -> None:
        super().__init__()
        self._asked, self._workers, self._listener = workers, workers or 1, listener
        self.is_local = not (os.environ.get("RAY_ADDRESS") or ray.is_initialized())

    @cached_property
    def capacity(self) -> Capacity:
        """It connects to a user's cluster. Refuses one that can never hold the workers."""
        if self.is_local:
            cpus, memory = joblib.cpu_count(), psutil.virtual_memory().available
            machine = Nodes(cpus=cpus, gpus=torch.cuda.device_count(), memory=memory)
            capacity = Capacity([machine], remedy="", is_limit=True)
        else:
            self._connect()
            capacity = declared_capacity(ray.get_runtime_context().gcs_address) or self._present()
        capacity.check_room(self._workers)
        return capacity

    def world_size(self, recipe: Recipe, splits: dict[str, Split], format1: bool) -> int:
        capacity = self.capacity
        return self._asked or default_world_size(capacity, recipe, splits, format1)

    def start(self, probe_files: Iterable[Location]) -> StorageCheck:
        """Refuses a cluster in which some node cannot read those files."""
        if not self.is_local:
            (check := StorageCheck.of(probe_files, {})).check_nodes()
            return check
        ray_home, user_home = self.enter_context(TemporaryDirectory()), str(Path.home())
        # Unless its HOME has this file, Ray's head asks cloud metadata addresses where it is.
        Path(ray_home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        try:
            os.environ["HOME"] = ray_home
            self._start_locally()
        finally:
            os.environ["HOME"] = user_home
        return StorageCheck.of([], {"HOME": user_home})

    @contextmanager
    def watching_nodes(self, resources: WorkerResources) -> Iterator[None]:
        """While the block runs, say when the workers need nodes that are not there."""
        stop = threading.Event()

        def watch() -> None:
            had_room = True
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                has_room = _present_capacity().room(resources.gpus or 1, resources.cpus)
                if had_room and has_room < resources.workers:
                    note = f"Waiting for nodes to join, to run {resources.workers} worker(s)."
                    self._listener.note(note)
                had_room = has_room >= resources.workers

        (thread := threading.Thread(target=watch, name="fsl-nodes", daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _start_locally(self) -> None:
        """Ray gives its agents 15 seconds to start, which a busy machine can miss."""
        machine, others = self.capacity.nodes[0], set(psutil.Process().children())
        for start in range(_STARTS):
            self._listener.activity("starting Ray again" if start else "starting Ray")
            try:
                return self._init(
                    address="local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                )
            except Exception as error:
                # It has no type of its own.
                if "timed out during startup" not in str(error):
                    raise
            # Ray keeps no hold on the processes of a start that failed.
            for process in set(psutil.Process().children()) - others:
                with suppress(psutil.Error):
                    if any(str(Path(ray.__file__).parent) in part for part in process.cmdline()):
                        process.kill()
        raise FslError(
            f"Ray timed out in {_STARTS} starts, as it does on a busy machine. Close other "
            "programs, or give --workers 0, which needs no Ray."
        )

    def _connect(self) -> None:
        try:
            if not ray.is_initialized():
                self._init()
        except ConnectionError as error:
            address = os.environ["RAY_ADDRESS"]
            raise UsageError(f"No Ray cluster answers at {address}. Unset RAY_ADDRESS.") from error

    def _present(self) -> Capacity:
        if (present := _present_capacity()).room():
            return present
        # A head that takes no training is sure to expect nodes, which are taken to be alike.
        with self.watching_nodes(WorkerResources(1, 1, 0)):
            ray.get(ray.remote(num_cpus=1)(lambda: None).remote())
        first = _present_capacity().nodes
        return Capacity(
            [n.model_copy(update={"count": self._workers}) for n in first], is_limit=True
        )

    def _init(self, **options: object) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        self.callback(ray.shutdown)
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)  # type: ignore[arg-type]
        # Ray puts its own in the caller's place.
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


def _present_capacity() -> Capacity:
    def described(has: dict[str, float]) -> Nodes:
        cpus, gpus, memory = (int(has.get(name, 0)) for name in ("CPU", "GPU", "memory"))
        return Nodes(cpus=cpus, gpus=gpus, memory=memory or None)

    return Capacity([described(node["Resources"]) for node in ray.nodes() if node["Alive"]])

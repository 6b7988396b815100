"""A run's stages on DDP workers, in one Ray Train `fit`, whose start-up is costly."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchTrainer
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from fsl.errors import FslError
from fsl.hardware import WORKER_ENVIRONMENT, Hardware
from fsl.launch.resources import WorkerResources
from fsl.launch.restarts import RESTARTS, StopUnlessRestartHelps
from fsl.launch.runtime import Cluster
from fsl.launch.storage_check import StorageCheck
from fsl.listener import Listener
from fsl.stages.runner import run_stages, start_worker
from fsl.stages.spec import RunSpec
from fsl.stages.worker import Pools, Worker


@dataclass(frozen=True)
class Trainer:
    resources: WorkerResources
    storage_check: StorageCheck
    is_elastic: bool = False
    """Whether fewer workers go on when a lost node is not replaced."""

    def fit(self, spec: RunSpec) -> Future[None]:
        """In a thread. In the main one, Ray would take over Ctrl-C and exit as if all were well."""
        outcome: Future[None] = Future()

        def fit() -> None:
            try:
                self._fit(spec)
                outcome.set_result(None)
            except BaseException as error:
                cause = getattr(error, "controller_failure", error)
                if isinstance(cause, ray.exceptions.OutOfMemoryError):
                    cause = FslError(
                        "Ray ended the workers, as their machine ran out of memory. Close other "
                        "programs, or lower batch or pool_gb. The same command resumes."
                    )
                outcome.set_exception(cause if isinstance(cause, FslError | OSError) else error)

        threading.Thread(target=fit, name="fsl-fit", daemon=True).start()
        return outcome

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A task with one worker's resources, for `collect`."""
        cpus, gpus = self.resources.cpus, self.resources.gpus
        # An idle process would keep its GPU memory.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RESTARTS, max_calls=bool(gpus))
        return task(_on_worker).remote(self.storage_check, function, *arguments)

    def _fit(self, spec: RunSpec) -> None:
        resources, launch = self.resources, uuid.uuid4().hex
        if resources.gpus and resources.workers > 1:
            # Ray Train sets up NCCL before it calls us, and its failure would not name the cause.
            collect(self.submit(lambda: Hardware.detect(has_gpu=True).describe()))
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        # Elastic workers would wait three minutes for what Ray still reserves for a stopped run,
        # so they are the second choice.
        workers, may_shrink = resources.workers, self.is_elastic and resources.workers > 1
        try:
            self._fit_on(workers, spec, launch, failed_starts=0 if may_shrink else -1)
        except train.ControllerError as error:
            if not may_shrink or isinstance(error.controller_failure, FslError | OSError):
                raise
            self._fit_on((1, workers), spec, launch, failed_starts=-1)

    def _fit_on(
        self, workers: int | tuple[int, int], spec: RunSpec, launch: str, failed_starts: int
    ) -> None:
        # One worker needs no process group, for which the controller would import torch.
        trainer_class = DataParallelTrainer if workers == 1 else TorchTrainer
        # Checkpoints are ours and lie on the run's storage, so Ray's folder holds nothing of value.
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            trainer_class(
                lambda: self._train_loop(spec, launch),
                # Ray declares the types of its older configurations.
                scaling_config=train.ScalingConfig(
                    num_workers=workers,  # type: ignore[arg-type]
                    use_gpu=self.resources.gpus > 0,
                    resources_per_worker=self.resources.per_worker,
                ),
                run_config=train.RunConfig(  # type: ignore[call-arg]
                    name=spec.run.name,
                    storage_path=scratch,
                    failure_config=train.FailureConfig(  # type: ignore[call-arg]
                        max_failures=-1, controller_failure_limit=failed_starts
                    ),
                    callbacks=[StopUnlessRestartHelps()],  # type: ignore[list-item]
                    worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
                ),
            ).fit()

    def _train_loop(self, spec: RunSpec, launch: str) -> None:
        self.storage_check.enter()
        threads, has_gpu = self.resources.cpus, self.resources.gpus > 0
        worker = start_worker(spec, threads=threads, has_gpu=has_gpu, on_validation=train.report)
        if worker.group.is_rank_zero:
            _note_restart(spec, worker, launch)
        run_stages(spec, worker)


@contextmanager
def launched(
    cluster: Cluster, storage_check: StorageCheck, spec: RunSpec, listener: Listener
) -> Iterator[Future[None]]:
    """The workers start while the block does the driver's own work."""
    capacity = cluster.capacity
    resources = capacity.resources(spec.world_size)
    trainer = Trainer(resources, storage_check, not capacity.is_limit)
    listener.activity(f"starting {resources.workers} Ray Train worker(s)")
    with cluster.watching_nodes(resources):
        yield trainer.fit(spec)


def run_here(
    spec: RunSpec, resources: WorkerResources | None = None, pools: Pools | None = None
) -> None:
    """As the only worker, in this process."""
    threads, has_gpu = (resources.cpus, resources.gpus > 0) if resources else (None, False)
    run_stages(spec, start_worker(spec, threads=threads, has_gpu=has_gpu, pools=pools))


def collect(task: Any) -> Any:
    outcome = ray.get(task)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _on_worker(storage_check: StorageCheck, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        storage_check.enter()
        return function(*arguments)
    except (FslError, OSError) as error:
        # Raised, it would be wrapped in a traceback.
        return error


def _note_restart(spec: RunSpec, worker: Worker, launch: str) -> None:
    """Ray tells neither the driver nor the workers of one."""
    file, size = spec.run.folder / "launch", worker.group.world_size
    if file.read_if_present() == launch.encode():
        worker.events.note(
            "A worker was lost, or a node has joined. "
            f"Going on with {size} worker(s), from the last checkpoint."
        )
    elif size < spec.world_size:
        worker.events.note(f"The cluster has room for only {size} worker(s) now.")
    file.write(launch.encode())

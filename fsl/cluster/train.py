"""Run a job's stages on DDP workers, in one Ray Train `fit`, whose start-up is costly."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.train import RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer

from fsl.cluster.capacity import Capacity, Seats
from fsl.cluster.reach import Reach
from fsl.cluster.runtime import present_capacity, wait_for
from fsl.errors import FslError
from fsl.hardware import WORKER_ENVIRONMENT, Hardware
from fsl.listener import Listener
from fsl.pipeline.job import Job, work

RESTARTS = 3
"""In a row. Workers that have lasted for a while start the count anew."""

_SECONDS_THAT_SHOW_HEALTH = 600
_SECONDS_FOR_A_NODE_TO_RETURN = 30


@dataclass(frozen=True)
class Trainer:
    capacity: Capacity
    seats: Seats
    reach: Reach

    def wait(self, listener: Listener) -> None:
        wait_for(self.seats, listener)

    def train(self, job: Job, listener: Listener) -> None:
        """Ray's own restarts would also repeat a damaged shard or a NaN, and tell nobody."""
        seats, failures = self.seats, 0
        self.wait(listener)
        if seats.gpus:
            self._check_gpu()
        while True:
            listener.activity(f"starting {seats.workers} Ray Train worker(s)")
            started = time.monotonic()
            try:
                return self._fit(job, seats)
            except WorkerGroupError as error:
                # One worker's failure makes its peers fail too. Report the one that is the cause.
                for cause in error.worker_failures.values():
                    if isinstance(cause, FslError | OSError):
                        raise cause from None
                failures = 1 + failures * (time.monotonic() - started < _SECONDS_THAT_SHOW_HEALTH)
                if failures > RESTARTS:
                    raise FslError(f"The workers failed {failures} times. {error}") from None
            listener.note("A worker was lost. Going on from the last checkpoint.")
            seats = self._seats_after_failure(seats, listener)

    def _check_gpu(self) -> None:
        """Ray Train sets up NCCL before it calls us, and its failure would not name the cause."""
        check = ray.remote(num_gpus=self.seats.gpus, num_cpus=0, max_calls=1)(_gpu_refusal)
        if refusal := ray.get(check.remote()):
            raise refusal

    def _seats_after_failure(self, seats: Seats, listener: Listener) -> Seats:
        """The same, unless a node is gone and nothing will replace it."""
        deadline = time.monotonic() + _SECONDS_FOR_A_NODE_TO_RETURN

        def has_shrunk() -> bool:
            if self.capacity.is_limit or time.monotonic() < deadline:
                return False
            left = present_capacity()
            return left.room() > 0 and left.room(cpus=seats.cpus) < seats.workers

        while not wait_for(seats, listener, give_up=has_shrunk):
            left = present_capacity()
            # A number that divides the old one divides the batches too.
            workers = max(
                (n for n in range(1, left.room() + 1) if seats.workers % n == 0), default=1
            )
            seats = left.seats(workers)
            listener.note(f"No node has replaced the lost one. Going on with {workers} worker(s).")
        return seats

    def _fit(self, job: Job, seats: Seats) -> None:
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        # Checkpoints are ours and lie on the run's storage, so Ray's folder holds nothing of value.
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            trainer = TorchTrainer(
                _work,
                train_loop_config={"job": job, "seats": seats, "reach": self.reach},
                scaling_config=ScalingConfig(
                    num_workers=seats.workers,
                    use_gpu=seats.gpus > 0,
                    resources_per_worker=seats.resources,
                ),
                # Ray declares the type of its older RunConfig.
                run_config=RunConfig(  # type: ignore[call-arg]
                    name=job.run.name,
                    storage_path=scratch,
                    worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
                ),
            )
            _fit_interruptibly(trainer)


def _gpu_refusal() -> FslError | None:
    try:
        Hardware.detect(has_gpu=True)
    except FslError as error:
        return error
    return None


def _work(config: dict[str, Any]) -> None:
    config["reach"].enter()
    work(config["job"], config["seats"].cpus, has_gpu=config["seats"].gpus > 0)


def _fit_interruptibly(trainer: TorchTrainer) -> None:
    """In the main thread, `fit` would take over Ctrl-C and exit as if it had succeeded."""
    outcome: Future[object] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=fit, name="fsl-fit", daemon=True).start()
    outcome.result()

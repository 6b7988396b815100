"""Run a job's stages on DDP workers, in one Ray Train `fit`, whose start-up is costly."""

import logging
import threading
from concurrent.futures import Future
from tempfile import TemporaryDirectory
from typing import Any

from ray.train import RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer

from fsl.cluster.runtime import Cluster
from fsl.errors import FslError
from fsl.hardware import WORKER_ENVIRONMENT
from fsl.listener import Listener
from fsl.pipeline.job import Job, work


def train_on(cluster: Cluster, job: Job, workers: int, listener: Listener) -> None:
    if not cluster.has_room(workers):
        listener.note(f"The cluster is too small for {workers} workers. Waiting for nodes to join.")
    listener.activity(f"starting {workers} Ray Train worker(s)")
    cpus = cluster.cpus_per_worker(workers)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    # Checkpoints are ours and lie on the run's storage, so Ray's own folder holds nothing of value.
    with (
        cluster.started() as environment,
        TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        trainer = TorchTrainer(
            _work,
            train_loop_config={"job": job, "threads": cpus},
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=cluster.gpus > 0, resources_per_worker={"CPU": cpus}
            ),
            # Ray declares the type of its older RunConfig.
            run_config=RunConfig(  # type: ignore[call-arg]
                name=job.run.name,
                storage_path=scratch,
                worker_runtime_env={"env_vars": WORKER_ENVIRONMENT | environment},
            ),
        )
        try:
            _fit_interruptibly(trainer)
        except WorkerGroupError as error:
            # One worker's failure makes its peers fail too. Report the one that is the cause.
            causes = (
                e for e in error.worker_failures.values() if isinstance(e, FslError | OSError)
            )
            raise next(causes, FslError(str(error))) from None


def _work(config: dict[str, Any]) -> None:
    work(config["job"], config["threads"])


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

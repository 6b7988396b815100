"""Keeping an MLflow run up to date in the background, and through a server's absence."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mlflow.exceptions import MlflowException

from fsl.errors import FslError
from fsl.listener import Listener
from fsl.stages.runs import Run
from fsl.tracking.store import Store, tracking_uri

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_OF_PATIENCE = 900


class LiveLogger(ABC):
    """Of a training or a search. It reads what they store, so they never wait for it."""

    def __init__(self, store: Store, run: Run, listener: Listener) -> None:
        self.store, self.listener = store, listener
        self.run = store.logger(store.runs, run.folder, run.name)

    @abstractmethod
    def log_start(self) -> None: ...

    @abstractmethod
    def catch_up(self) -> None: ...

    @abstractmethod
    def log_result(self) -> None: ...

    @abstractmethod
    def abandon(self, error: BaseException) -> None:
        """End the runs below this one."""

    @contextmanager
    def following(self) -> Iterator[None]:
        """While the block does the work. The run's status tells how it ended."""
        with self.run.running():
            try:
                self.log_start()
                with _in_background(self.catch_up):
                    yield
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    self.listener.note("Stopped. The same command, without --fresh, resumes.")
                # If the store is what failed, the first error is still the one to report.
                with suppress(Exception):
                    self.catch_up()
                with suppress(Exception):
                    self.abandon(error)
                raise
            _patiently([self.catch_up, self.log_result, self.run.end], self.listener)


@contextmanager
def _in_background(act: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            # Events wait for the next look. If the last one fails too, that is raised.
            with suppress(Exception):
                act()

    thread = threading.Thread(target=repeat, name="fsl-mlflow", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _patiently(acts: list[Callable[[], None]], listener: Listener) -> None:
    deadline = None
    while acts:
        try:
            acts[0]()
            acts = acts[1:]
        except MlflowException as error:
            # Nothing comes back by itself to a store that is a file.
            if error.get_http_status_code() < 500 or tracking_uri().startswith("sqlite:"):
                raise
            if deadline is None:
                deadline = time.monotonic() + _SECONDS_OF_PATIENCE
                listener.note("The work is done and stored. Waiting for MLflow, which is away.")
            if time.monotonic() > deadline:
                raise FslError(
                    f"MLflow is still away: {error.message}\nThe same command completes its record."
                ) from error
            time.sleep(4 * _SECONDS_BETWEEN_LOOKS)

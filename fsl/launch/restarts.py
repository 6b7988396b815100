"""Which failures Ray Train should restart its workers after. Light, as its controller loads it."""

import time
from typing import Any

from ray.train import UserCallback

from fsl.errors import FslError

RESTARTS = 3
"""In a row. Workers that have lasted for a while start the count anew."""

_SECONDS_THAT_SHOW_HEALTH = 600


class StopUnlessRestartHelps(UserCallback):
    """`FailureConfig` alone would repeat a damaged shard or a NaN, and counts over a whole run."""

    def __init__(self) -> None:
        self._failures, self._failed_at = 0, 0.0

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        # One worker's failure makes its peers fail too. Report the one that is the cause.
        for cause in worker_exceptions.values():
            if isinstance(cause, FslError | OSError):
                raise cause
        was_healthy = time.time() - self._failed_at > _SECONDS_THAT_SHOW_HEALTH
        self._failures, self._failed_at = 1 if was_healthy else self._failures + 1, time.time()
        if self._failures > RESTARTS:
            causes = "\n".join(map(str, worker_exceptions.values()))
            raise WorkersDiedError(f"The workers failed {self._failures} times. {causes}")


class WorkersDiedError(FslError):
    """As when the system ends them for the memory that they take."""

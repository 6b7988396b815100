"""A stream of tasks on all cores, of which only a few are in memory."""

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any

# Also how long the processes outlive a command that was killed.
_IDLE_SECONDS = 5


def in_order[T](
    executor: Executor, work: Callable[..., T], tasks: Iterable[tuple[Any, ...]], ahead: int
) -> Iterator[T]:
    """Like `executor.map`, which would submit every task at once."""
    running = deque[Future[T]]()
    for task in tasks:
        running.append(executor.submit(work, *task))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@contextmanager
def on_all_cores[T](
    work: Callable[..., T], tasks: Iterable[tuple[Any, ...]], pays: bool
) -> Iterator[Iterator[T]]:
    """The results, in order. Nothing is still running once the block has ended."""
    # Late, as prediction and served models use `in_order` without joblib.
    import joblib
    from joblib.externals.loky import get_reusable_executor

    cores = joblib.cpu_count()
    if not pays or cores == 1:
        yield itertools.starmap(work, tasks)
        return
    # On a busy machine, an idle one may time out as it is given a task. Another then takes it.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    processes = get_reusable_executor(cores, timeout=_IDLE_SECONDS)
    try:
        yield in_order(processes, work, tasks, 2 * cores)
    except BaseException:
        processes.shutdown(kill_workers=True)
        raise

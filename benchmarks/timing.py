"""Clocks that both sides of a comparison use."""

import resource
import sys
import time
from statistics import median

import torch


def steps_per_second(step, seconds, warm_up=5):
    """Call `step(number)` for about `seconds`, after some calls that are not timed."""

    def clock():
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    for number in range(warm_up):
        step(number)
    started, count = clock(), 0
    while time.perf_counter() - started < seconds:
        step(warm_up + count)
        count += 1
    return count / (clock() - started)


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def at_both_sizes(seconds, small, repeats=3):
    """`seconds(size)` at `small` and at ten times that, in turns: each time, and the medians."""
    sizes = [small, 10 * small]
    rounds = [[seconds(size) for size in sizes] for _ in range(repeats)]
    medians = [median(times) for times in zip(*rounds, strict=True)]
    return {"sizes": sizes, "rounds": rounds, "seconds": medians, "growth": medians[1] / medians[0]}

"""Which shards a worker holds at each step, and how it weights their classes.

Episodes need random access and shards are sequential, so a split that is too large for memory is
visited a window of shards at a time. The schedule is a pure function of its arguments: a resumed
run sees the episodes that it would have seen.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsl.data.episodes import EpisodeShape
from fsl.data.manifest import Split
from fsl.distributed import ProcessGroup

_BALANCING_ROUNDS = 100
_WIDEST_WEIGHT_RATIO = 1e4


@dataclass(frozen=True)
class Window:
    split: Split
    class_weights: NDArray[np.float64] | None
    end: float
    """The first step that it no longer serves."""


def schedule(
    split: Split,
    shape: EpisodeShape,
    capacity: int,
    images_per_step: int,
    seed: int,
    group: ProcessGroup,
) -> Iterator[Window]:
    """One worker's windows, for ever. `capacity` is the number of images that it may hold."""
    if split.images <= capacity:
        yield Window(split, None, math.inf)
        return
    passes = (
        # Half, because the next window loads while this one is in use.
        _one_pass(split, shape, capacity // 2, np.random.default_rng([seed, number]))
        for number in itertools.count()
    )
    end = 0
    windows = itertools.chain.from_iterable(passes)
    for part, weights in itertools.islice(windows, group.rank, None, group.world_size):
        end += math.ceil(part.images / images_per_step)
        yield Window(part, weights, end)


def _one_pass(
    split: Split, shape: EpisodeShape, capacity: int, generator: np.random.Generator
) -> list[tuple[Split, NDArray[np.float64]]]:
    """Windows that between them hold every shard."""
    order = generator.permutation(len(split.shards))
    shards = [split.shards[index] for index in order]
    sizes = np.array([shard.images for shard in shards])
    # One entry for each class in each shard, as a dense table would grow with their product.
    holders = np.repeat(np.arange(len(shards)), [len(shard.class_counts) for shard in shards])
    classes = np.array([label for shard in shards for label in shard.class_counts])
    counts = np.array([count for shard in shards for count in shard.class_counts.values()])
    eligible = split.class_sizes() > shape.shot

    unvisited = np.ones(len(shards), bool)
    residencies = np.zeros(len(split.classes))
    parts, residents = [], []
    while unvisited.any():
        chosen = np.zeros(len(shards), bool)
        while True:
            held = chosen[holders]
            resident = np.bincount(classes[held], counts[held], len(eligible)) > shape.shot
            load = sizes[chosen].sum()
            fits = ~chosen & (load + sizes <= capacity)
            # Half of a window goes on through the pass. The rest brings back classes that have
            # seldom been resident, which no weight could otherwise lift to their share.
            need = (eligible & ~resident) / (1 + residencies) ** 2
            gain = np.bincount(holders, need[classes], len(shards)) * ~chosen
            onward = np.flatnonzero(unvisited & fits if load else unvisited)
            if onward.size and (2 * load < capacity or not (gain * fits).any()):
                pick = onward[0]
            elif (gain * fits).any():
                pick = (gain * fits).argmax()
            elif resident.sum() < shape.way and gain.any():
                pick = gain.argmax()  # Over the budget, but an episode needs its classes.
            else:
                break
            chosen[pick], unvisited[pick] = True, False
        residencies += resident
        parts.append(split.only(list(itertools.compress(shards, chosen))))
        residents.append(resident)
    weights = _balance(np.array(residents), np.array([part.images for part in parts]), shape.way)
    return [(part, weights) for part in parts]


def _balance(
    resident: NDArray[np.bool_], durations: NDArray[np.int64], way: int
) -> NDArray[np.float64]:
    """Class weights under which all classes are drawn about equally often over a pass.

    In the sampler's race, a class of weight w has arrived by time t with chance 1 - exp(-w·t).
    Each window's t is fitted so that `way` classes arrive, and each class's w to its fair share.
    """
    weights, times = np.ones(resident.shape[1]), np.ones(len(resident)) / resident.sum(1)
    fair_share = durations.sum() * way / resident.any(0).sum()

    def chances() -> NDArray[np.float64]:
        result: NDArray[np.float64] = -np.expm1(-np.outer(times, weights)) * resident
        return result

    for _ in range(_BALANCING_ROUNDS):
        times *= way / chances().sum(1)
        weights *= fair_share / np.maximum(durations @ chances(), 1e-12)
        weights = np.minimum(weights, weights.min() * _WIDEST_WEIGHT_RATIO)
    return weights

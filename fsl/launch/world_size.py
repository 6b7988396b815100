"""The number of workers that is expected to finish first.

The rates are assumed for a data-centre GPU, and have not been measured. They only have to tell a
step that one GPU runs in a few milliseconds from one that is worth sharing.
"""

import math

from fsl.config.recipe import Recipe
from fsl.data.manifest import Split
from fsl.launch.resources import Capacity
from fsl.stages.base import Workload
from fsl.stages.spec import stages_of

_FLOPS = 30e12
# One GPU replays a step as a CUDA graph. Under DDP each kernel is launched on its own.
_SHORTEST_STEP, _SHORTEST_DDP_STEP = 0.002, 0.012
_SECONDS_TO_EXCHANGE_A_WEIGHT = 8 / 5e9
_SECONDS_PER_IMAGE_OUTSIDE_STEPS = 0.005
# Accuracy has been measured up to this multiple of a recipe's batch.
_MOST_BATCH_GROWTH = 4


def default_world_size(
    capacity: Capacity, recipe: Recipe, splits: dict[str, Split], format1: bool
) -> int:
    if not capacity.gpus:
        return 1
    train, val = splits["train"], splits["val"]
    loads = [stage.workload(recipe, train, val) for stage in stages_of(recipe)]
    smallest = min((load.batch for load in loads if load.batch), default=None)
    if format1:
        return min(capacity.room(), smallest or len(train.shards))
    most = min(capacity.room(), _MOST_BATCH_GROWTH * smallest if smallest else len(train.shards))
    # Other sizes would round each batch up by another share.
    sizes = [*(2**power for power in range(most.bit_length())), most]
    return min(sizes, key=lambda n: sum(_seconds(load, n) for load in loads))


def _seconds(load: Workload, workers: int) -> float:
    if not load.batch:
        return load.images * _SECONDS_PER_IMAGE_OUTSIDE_STEPS / workers
    growth = -(-load.batch // workers) * workers / load.batch
    computing = load.flops / load.steps * growth / workers / _FLOPS
    if workers == 1:
        return load.steps * max(computing, _SHORTEST_STEP)
    exchanging = load.weights * _SECONDS_TO_EXCHANGE_A_WEIGHT
    return load.steps / math.sqrt(growth) * (max(computing, _SHORTEST_DDP_STEP) + exchanging)

"""Training steps on a CPU: by default, and with plain layers in place of each fast path.

python -m benchmarks.fast_paths DATA
"""

import json
import sys
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import RESULTS, SIZE, in_own_process, last_stage_step, record
from benchmarks.timing import peak_gigabytes, steps_per_second
from fsl.config.overrides import resolve
from fsl.hardware import Hardware
from fsl.models.backbones import first_block, winograd
from fsl.models.cost import training_cost

EPISODE = {"batch": 1, "way": 10, "shot": 1, "queries": 5, "optimizer": "sgd"}
RECIPES = {"backbone": {}, "protonet-resnet12": {f"episodic.{k}": v for k, v in EPISODE.items()}}
PATHS = {"winograd": winograd, "first_block": first_block}
LEFT_OUT = {"backbone": ("nothing", *PATHS), "protonet-resnet12": ("nothing", "winograd")}


def measure(data, recipe, left_out):
    if left_out in PATHS:
        PATHS[left_out].pays = lambda *_: False
    with TemporaryDirectory() as storage:
        step, images = last_stage_step(recipe, RECIPES[recipe], data, storage, first_shards=2)
        rate = images * steps_per_second(step, seconds=12, warm_up=3)
    settings = resolve(recipe, RECIPES[recipe]).recipe
    side = settings.last_stage.image_size or settings.image_size
    operations, _ = training_cost(settings.model, SIZE, side, is_frozen=False)
    result = {"images_per_second": rate, "peak_gb": peak_gigabytes()}
    return result | {"operations_per_second": rate * operations}


@torch.no_grad()
def most_operations_per_second():
    """Of a large matrix product or a wide convolution, as torch has a library for each."""
    matrix, kernels = torch.rand(2048, 2048), torch.rand(256, 256, 3, 3)
    maps = torch.rand(16, 256, 32, 32).contiguous(memory_format=torch.channels_last)
    counts = {
        lambda _: matrix @ matrix: 2 * 2048**3,
        lambda _: torch.conv2d(maps, kernels, padding=1): 2 * kernels.numel() * 16 * 32**2,
    }
    with Hardware.detect().autocast():
        return max(count * steps_per_second(step, 2, warm_up=2) for step, count in counts.items())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        result = {
            recipe: {
                f"without_{name}": in_own_process(
                    "benchmarks.fast_paths", sys.argv[1], recipe, name
                )
                for name in names
            }
            for recipe, names in LEFT_OUT.items()
        }
        limit = max(most_operations_per_second() for _ in range(3))
        for each in (each for paths in result.values() for each in paths.values()):
            each["share_of_the_limit"] = each["operations_per_second"] / limit
        record(RESULTS / "fast-paths.json", result | {"most_operations_per_second": limit})

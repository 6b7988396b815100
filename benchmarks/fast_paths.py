"""Training steps on a CPU: by default, and with plain layers in place of each fast path.

python -m benchmarks.fast_paths DATA
"""

import json
import sys
from tempfile import TemporaryDirectory

from benchmarks.common import RESULTS, in_own_process, last_stage_step, record
from benchmarks.timing import peak_gigabytes, steps_per_second
from fsl.models.backbones import first_block, winograd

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
    return {"images_per_second": rate, "peak_gb": peak_gigabytes()}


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
        record(RESULTS / "fast-paths.json", result)

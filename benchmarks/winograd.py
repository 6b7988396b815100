"""Training steps with Winograd's convolution and with torch's, on a CPU where the first is used.

python -m benchmarks.winograd DATA
"""

import json
import sys
from tempfile import TemporaryDirectory

from benchmarks.common import RESULTS, in_own_process, last_stage_step, record
from benchmarks.timing import steps_per_second
from fsl.models.backbones import winograd

EPISODE = {"batch": 1, "way": 10, "shot": 1, "queries": 5, "optimizer": "sgd"}
RECIPES = {"backbone": {}, "protonet-resnet12": {f"episodic.{k}": v for k, v in EPISODE.items()}}


def images_per_second(data, recipe, convolution):
    if convolution == "torch":
        winograd.pays = lambda *_: False
    with TemporaryDirectory() as storage:
        step, images = last_stage_step(recipe, RECIPES[recipe], data, storage, first_shards=2)
        return images * steps_per_second(step, seconds=12, warm_up=2)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(images_per_second(*sys.argv[1:])))
    else:
        result = {
            recipe: {
                convolution: in_own_process("benchmarks.winograd", sys.argv[1], recipe, convolution)
                for convolution in ("winograd", "torch")
            }
            for recipe in RECIPES
        }
        record(RESULTS / "winograd.json", result)

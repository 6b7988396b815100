"""ProtoNet with Conv-4 on a CPU, beside easyfsl: one run, and a process for each measurement.

    python -m benchmarks.beside_easyfsl path/to/mini-imagenet

The folder holds train/, val/ and test/, each with a folder per class. Run it on a quiet machine.
"""

import json
import os
import sys
import tempfile
import time
from importlib import metadata

from benchmarks.common import PRECISIONS, RESULTS, SIZE, in_own_process, last_stage_step, record
from benchmarks.timing import peak_gigabytes, steps_per_second
from fsl import api
from fsl.data.manifest import Dataset
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, evaluate
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.protonet import ProtoNetSettings
from fsl.storage import locate

# easyfsl's work, step for step: one 5-way 1-shot episode of 85 images, cropped, flipped and
# changed in colour, with Euclidean prototypes and Adam.
EPISODE = {"kind": "episodic", "steps": 10**6, "batch": 1, "queries": 16, "optimizer": "adam"}
EPISODE |= {"lr": 1e-3, "augment": {"min_side": 0.3, "colour": 0.4}}


def train(data, precision):
    model = {"method": "protonet", "distance": "euclidean"}
    overrides = {"precision": precision, "model": model, "stages": {"only": EPISODE}}
    step, images = last_stage_step("protonet", overrides, data, data)
    return {"images_per_second": images * steps_per_second(step, 15)}


def score(data, precision, episodes):
    """From shards on disk to accuracies: reading, checking, decoding and embedding included."""
    started = time.perf_counter()
    settings = ProtoNetSettings(distance="euclidean")
    model = build(settings, SIZE)
    protocol = Protocol(way=5, shot=1, queries=15, episodes=int(episodes))
    split = Dataset.open(locate(data)).split("test")
    evaluate(model, split, protocol, Hardware.detect(precision), ProcessGroup())
    return {"seconds": time.perf_counter() - started}


def compare(source):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def ours(*arguments):
        return in_own_process("benchmarks.beside_easyfsl", "--measure", *arguments)

    with tempfile.TemporaryDirectory() as data:
        started = time.perf_counter()
        fingerprint = api.pack(source, data).fingerprint
        fsl = {"pack_seconds": time.perf_counter() - started}
        for precision in PRECISIONS:
            fsl[precision] = {
                "train": ours("train", data, precision),
                "score_600": ours("score", data, precision, 600),
                "score_10000": ours("score", data, precision, 10_000),
            }
    # easyfsl gets whichever number of loader processes trains faster.
    trainings = {
        n: in_own_process("benchmarks.peer", "train", source, n) for n in (0, os.cpu_count())
    }
    loaders = max(trainings, key=lambda n: trainings[n]["images_per_second"])
    peer = {"version": metadata.version("easyfsl"), "loaders": loaders, "train": trainings[loaders]}
    peer |= {
        task: in_own_process("benchmarks.peer", task, source, loaders)
        for task in ("loop", "cached")
    }
    ratios = {precision: _ratios(fsl[precision], peer) for precision in PRECISIONS}
    result = {"fingerprint": fingerprint, "fsl": fsl, "easyfsl": peer, "ratios": ratios}
    record(RESULTS / "beside-easyfsl.json", result)


def _ratios(ours, peer):
    seconds = ours["score_600"]["seconds"]
    return {
        "training": ours["train"]["images_per_second"] / peer["train"]["images_per_second"],
        "scoring_over_loop": peer["loop"]["seconds"] / seconds,
        "scoring_over_cached": peer["cached"]["seconds"] / seconds,
        "time_of_10000_over_600": ours["score_10000"]["seconds"] / seconds,
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", task, *arguments]:
            measured = {"train": train, "score": score}[task](*arguments)
            print(json.dumps(measured | {"peak_gb": peak_gigabytes()}))
        case [source] if source:
            compare(source)
        case _:
            sys.exit(__doc__)

"""Validation accuracy against time, for ProtoNet with Conv-4: easyfsl, and `fsl train protonet`.

    python -m benchmarks.time_to_accuracy path/to/mini-imagenet [easyfsl | fsl]

It takes half an hour, on a quiet machine. Naming a side measures only that one again.
"""

import json
import os
import sys
import tempfile
from importlib import metadata

from benchmarks.command import run
from benchmarks.common import RESULTS, in_own_process, record
from fsl import api

FILE = RESULTS / "time-to-accuracy.json"
BUDGETS = (0.002, 0.005, 0.015, 0.08)


def easyfsl(source):
    # Without loader processes, which slow it on two cores.
    points = in_own_process("benchmarks.peer", "learn", source, 0)["points"]
    return {"version": metadata.version("easyfsl"), "points": points}


def fsl(source):
    """A point is a whole command from nothing, by the clock: start, loading and MLflow included."""
    points = []
    with tempfile.TemporaryDirectory() as data:
        api.pack(source, data)
        for budget in BUDGETS:
            options = ["--workers", "0", "--no-test", "--budget", str(budget)]
            cost, report = run(["train", "protonet", "--data", data, *options, "model.mirror=no"])
            points.append({"budget": budget} | cost | report["validation"])
    return {"points": points}


def measure(source, sides):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.pop("FSL_STORAGE", None)
    result = json.loads(FILE.read_text()) if FILE.exists() else {}
    result = {side: result[side] for side in SIDES if side in result}
    result |= {side: SIDES[side](source) for side in sides}
    if result.keys() == SIDES.keys():
        goal = result["easyfsl"]["points"][-1]
        reached = [p for p in result["fsl"]["points"] if p["accuracy"] >= goal["accuracy"]]
        result["times_sooner"] = goal["minutes"] / reached[0]["minutes"] if reached else None
    record(FILE, result)


SIDES = {"easyfsl": easyfsl, "fsl": fsl}

if __name__ == "__main__":
    match sys.argv[1:]:
        case [source, *sides] if set(sides) <= SIDES.keys():
            measure(source, sides or SIDES)
        case _:
            sys.exit(__doc__)

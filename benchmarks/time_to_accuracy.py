"""How soon `fsl train` reaches what easyfsl learns in 20 minutes, with Conv-4 on a CPU.

    python -m benchmarks.time_to_accuracy search MINI_IMAGENET    # easyfsl's best way and rate
    python -m benchmarks.time_to_accuracy peer MINI_IMAGENET      # its 20 minutes
    python -m benchmarks.time_to_accuracy ours SHARDS

Each adds its part to time-to-accuracy.json. Run the last two on one quiet machine.
"""

import argparse
import json
import os
import tempfile

from benchmarks.command import run
from benchmarks.common import RESULTS, in_own_process, record

FILE, SECONDS, EPISODES = RESULTS / "time-to-accuracy.json", 1200, 2000
RATES = {"classical": (0.003, 0.01, 0.03, 0.1), "episodic": (0.003, 0.01, 0.03)}
# Half the side, so that a trial takes a good share of the real run's steps in a few minutes.
TRIAL = {"side": 42, "images": 30_000, "loaders": 0, "validation_episodes": 600}
BUDGETS = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2)


def peer_learns(**settings):
    return in_own_process("benchmarks.peer_learning", json.dumps(settings))


def search(source, _):
    trials = [{"way": way, "rate": rate} for way, rates in RATES.items() for rate in rates]
    return [trial | peer_learns(source=source, **trial, **TRIAL) for trial in trials]


def peer(source, found):
    best = max(found["search"], key=lambda trial: trial["accuracy"])
    chosen = {"way": best["way"], "rate": best["rate"], "side": 84, "seconds": SECONDS}
    chosen |= {"loaders": os.cpu_count(), "validation_episodes": EPISODES}
    return chosen | peer_learns(source=source, **chosen)


def ours(shards, found):
    """Longer and longer runs, each from nothing and by the clock, until one is as accurate."""
    runs = []
    for budget in BUDGETS:
        options = ["--workers", "0", "--no-test", "--budget", str(budget)]
        with tempfile.TemporaryDirectory() as storage:
            place = ["--data", shards, "--storage", storage]
            cost, _ = run(["train", "quick", *options, *place, "--name", "timed"])
            _, score = run(["evaluate", "timed", *place, "--split", "val"])
        seconds, accuracy = 60 * cost["minutes"], score["accuracy"]
        command = " ".join(["fsl train quick", *options])
        runs.append({"command": command, "seconds": seconds, "accuracy": accuracy})
        if accuracy >= found["peer"]["accuracy"]:
            return {"runs": runs, "ratio": SECONDS / seconds}
    return {"runs": runs, "ratio": None}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (search, peer, ours)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data")
    given, os.environ["CUDA_VISIBLE_DEVICES"] = parser.parse_args(), ""
    found = json.loads(FILE.read_text()) if FILE.exists() else {}
    found.pop("machine", None)
    record(FILE, found | {given.part: parts[given.part](given.data, found)})

"""The GPU path beside plain PyTorch. Needs neither Ray nor MLflow.

python -m benchmarks.gpu_speed DATA RESULT.json
"""

import json
import subprocess
import sys
import time

import torch
from torch import nn

from benchmarks.common import last_stage_step, record
from benchmarks.timing import steps_per_second
from fsl.hardware import Hardware
from fsl.models.backbones import BACKBONES

SECONDS = 1
PATHS = {
    "eager": {"graph": False, "compile": False},
    "default": {},
    "compiled": {"graph": True, "compile": True},
}
EPISODES = {"conv4": 1, "resnet12": 4}
"""Of 85 images each, in a step of ProtoNet."""
RECIPES = {"forget-update": {}, "paper/forget-update": {}, "paper/can": {}}


def plain(backbone):
    """Eager PyTorch at its defaults, spared all loading: its one batch is already on the GPU."""
    device, episodes = "cuda" if torch.cuda.is_available() else "cpu", EPISODES[backbone]
    network = BACKBONES[backbone](64).to(device)
    optimizer = torch.optim.Adam(network.parameters())
    images = torch.rand(episodes * 85, 3, 84, 84, device=device)
    labels = torch.arange(5, device=device).repeat_interleave(16).repeat(episodes)

    def step(_):
        optimizer.zero_grad()
        features = network(images).view(episodes, 85, -1)
        logits = -torch.cdist(features[:, 5:], features[:, :5]).square()
        nn.functional.cross_entropy(logits.flatten(0, 1), labels).backward()
        optimizer.step()

    return step, len(images)


def ours(data, case, path):
    recipe, overrides = case, RECIPES.get(case)
    if case in EPISODES:
        stage = {"kind": "episodic", "steps": 10**6, "batch": EPISODES[case], "queries": 16}
        model = {"method": "protonet", "backbone": case, "distance": "euclidean"}
        stages = {"only": stage | {"optimizer": "adam", "lr": 1e-3}}
        recipe, overrides = "protonet", {"model": model, "stages": stages}
    return last_stage_step(recipe, overrides | {"gpu": PATHS[path]}, data, data)


def measure(data, case, path):
    """It sets up beside the others, and is timed alone, once it reads a line."""
    step, images = plain(case) if path == "plain" else ours(data, case, path)
    started = time.perf_counter()
    if path == "compiled":
        step(0)
    compiling = time.perf_counter() - started
    print("ready", flush=True)
    input()
    rate = steps_per_second(step, SECONDS, warm_up=8)
    result = {"images": images, "step_ms": 1000 / rate, "images_per_second": images * rate}
    return result | ({"compiling_seconds": compiling} if path == "compiled" else {})


def in_turn(commands):
    """The JSON that each prints last."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = {key: subprocess.Popen(command, **pipes) for key, command in commands.items()}
    for process in processes.values():
        process.stdout.readline()
    outputs = {key: process.communicate("\n")[0] for key, process in processes.items()}
    return {
        key: json.loads(text.splitlines()[-1]) if text else None for key, text in outputs.items()
    }


def speed(data, file):
    paths = list(PATHS) if Hardware.detect().is_gpu else ["default"]
    pairs = [(case, path) for case in EPISODES for path in ("plain", *paths)]
    pairs += [(case, path) for case in RECIPES for path in paths]
    command = [sys.executable, "-m", "benchmarks.gpu_speed", "measure", data]
    cases = {}
    for (case, path), result in in_turn({pair: [*command, *pair] for pair in pairs}).items():
        cases.setdefault(case, {})[path] = result
    record(file, cases)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", *arguments]:
            print(json.dumps(measure(*arguments)))
        case [data, file]:
            speed(data, file)
        case _:
            sys.exit(__doc__)

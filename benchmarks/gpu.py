"""The GPU path beside plain PyTorch, and recipes trained on a GPU. Needs neither Ray nor MLflow.

python -m benchmarks.gpu speed DATA RESULT.json
python -m benchmarks.gpu train DATA RESULT.json RECIPE [KEY=VALUE ...]
"""

import json
import sys
import tempfile
import time

import torch
from torch import nn

from benchmarks.common import in_own_process, last_stage_step, record
from benchmarks.timing import steps_per_second
from fsl.config.files import parse_overrides
from fsl.config.overrides import resolve
from fsl.listener import Listener
from fsl.models.backbones import BACKBONES
from fsl.stages.planning import RunOptions, plan
from fsl.stages.runner import run_stages
from fsl.storage import locate

SECONDS = 4


def plain(backbone, episodes):
    """Eager PyTorch at its defaults, spared all loading: its one batch is already on the GPU."""
    network = BACKBONES[backbone](64).cuda()
    optimizer = torch.optim.Adam(network.parameters())
    images = torch.rand(episodes * 85, 3, 84, 84, device="cuda")
    labels = torch.arange(5, device="cuda").repeat_interleave(16).repeat(episodes)

    def step(_):
        optimizer.zero_grad()
        features = network(images).view(episodes, 85, -1)
        logits = -torch.cdist(features[:, 5:], features[:, :5]).square()
        nn.functional.cross_entropy(logits.flatten(0, 1), labels).backward()
        optimizer.step()

    return step, len(images)


def measure(data, path, backbone, episodes):
    if path == "plain":
        step, images = plain(backbone, int(episodes))
    else:
        stage = {"kind": "episodic", "steps": 10**6, "batch": episodes, "queries": 16}
        overrides = {"model": {"method": "protonet", "backbone": backbone, "distance": "euclidean"}}
        overrides |= {"stages": {"only": stage | {"optimizer": "adam", "lr": 1e-3}}}
        overrides |= {"gpu": {"graph": path != "eager", "compile": path == "compiled"}}
        step, images = last_stage_step("protonet", overrides, data, data)
    started = time.perf_counter()
    rate = steps_per_second(step, SECONDS)
    return {
        "images_per_second": images * rate,
        "set_up_seconds": time.perf_counter() - started - SECONDS,
    }


def speed(data, file):
    cases = {
        f"{backbone}, {85 * episodes} images": {
            path: in_own_process("benchmarks.gpu", "measure", data, path, backbone, episodes)
            for path in ("plain", "eager", "default", "compiled")
        }
        for backbone, episodes in (("conv4", 1), ("resnet12", 4))
    }
    record(file, cases)


def train(data, file, recipe, *assignments):
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as storage:
        request = resolve(recipe, parse_overrides(assignments))
        spec = plan(request, RunOptions(locate(storage), data), Listener())
        result = run_stages(spec).model_dump(include={"stages", "test", "baseline", "gain"})
    run = {"recipe": " ".join([recipe, *assignments]), "fingerprint": spec.fingerprints["data"]}
    record(file, run | {"minutes": (time.perf_counter() - started) / 60} | result)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", *arguments]:
            print(json.dumps(measure(*arguments)))
        case ["speed", data, file]:
            speed(data, file)
        case ["train", data, file, recipe, *assignments]:
            train(data, file, recipe, *assignments)
        case _:
            sys.exit(__doc__)

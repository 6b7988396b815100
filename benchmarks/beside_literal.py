"""Steps of CAN and forget-update, and DeepEMD's head, beside literal float32 versions, on a CPU.

    python -m benchmarks.beside_literal DATA MODEL

DATA is packed miniImageNet. MODEL is a trained model's folder, whose features the EMD is checked
on. Each side is timed in its own process. Run it on a quiet machine.
"""

import json
import os
import sys

import torch
from torch.nn import functional

from benchmarks.common import PRECISIONS, RESULTS, SIZE, in_own_process, last_stage_step, record
from benchmarks.timing import peak_gigabytes, steps_per_second
from fsl.data.augment import to_images
from fsl.data.manifest import Dataset
from fsl.data.pool import load_pool
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.can import CanSettings
from fsl.models.methods.emd import EmdFcnSettings
from fsl.models.methods.forget_update import ForgetUpdateSettings
from fsl.models.saving import load_model
from fsl.storage import locate
from tests.reference import can, emd, forget_update

EPISODES, WAY, QUERIES = 4, 5, 6


def literal_can_step():
    """Plain PyTorch at its defaults, and spared all loading and augmentation."""
    model = build(CanSettings(backbone="resnet12"), SIZE)
    network = model.backbone.layers.to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=5e-4, nesterov=True)
    images = torch.randn(EPISODES * WAY * (1 + QUERIES), 3, 84, 84)
    labels = torch.arange(WAY).repeat(EPISODES, QUERIES)

    def step(_):
        maps = network(images).unflatten(0, (EPISODES, -1))
        optimizer.zero_grad()
        can.loss(model, maps[:, :WAY], maps[:, WAY:], labels, labels).backward()
        optimizer.step()

    return step, len(images)


def literal_forget_update_step():
    """The same, for one episode of the paper's protocol. Its 80 queries go through together."""
    model = build(ForgetUpdateSettings(backbone="conv4-pooled-twice"), SIZE)
    network = model.backbone.layers.to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randn(WAY * 17, 3, 84, 84), torch.arange(WAY)

    def step(_):
        vectors = model.squeeze(network(images))
        logits = forget_update.logits(model, vectors[:WAY], labels, vectors[WAY:])
        optimizer.zero_grad()
        functional.cross_entropy(logits, labels.repeat(16)).backward()
        optimizer.step()

    return step, len(images)


LITERAL_STEPS = {"can": literal_can_step, "forget-update": literal_forget_update_step}


def training_step(method, side, data):
    if side == "literal":
        step, images = LITERAL_STEPS[method]()
    else:
        step, images = last_stage_step(f"paper/{method}", {"precision": side}, data, data)
    return {"images_per_second": images * steps_per_second(step, 12, warm_up=2)}


@torch.no_grad()
def emd_head(side):
    """One episode's 375 problems, between the 640×5×5 maps of resnet12-wide."""
    prototypes, queries = torch.randn(80, 5, 5, 640).relu().split([5, 75])
    if side == "literal":
        nodes = [maps.flatten(1, 2).mT.contiguous() for maps in (prototypes, queries)]
        return {"seconds": 1 / steps_per_second(lambda _: emd.score(*nodes), 4, warm_up=1)}
    Hardware.detect()
    head = build(EmdFcnSettings(), SIZE).compare
    return {"seconds": 1 / steps_per_second(lambda _: head(prototypes[None], queries[None]), 2)}


@torch.no_grad()
def emd_error(data, folder):
    """Of the similarity, which runs from -1 to 1, against POT's exact solver."""
    model = build(EmdFcnSettings(), SIZE).eval()
    model.backbone = load_model(locate(folder)).backbone
    split = Dataset.open(locate(data)).split("val").sample(1, 5, 1)
    pixels = load_pool(split, 84, Hardware.detect()).items
    prototypes, queries = model.embed(to_images(pixels[::5][:200])).split([20, 180])
    exact = emd.score(*(maps.flatten(1, 2).mT for maps in (prototypes, queries)))
    errors = (
        model.compare(prototypes[None], queries[None])[0] - exact
    ).abs() / model.settings.scale
    return {"pairs": errors.numel(), "largest": float(errors.max()), "mean": float(errors.mean())}


def compare(data, model):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def measure(*arguments):
        return in_own_process("benchmarks.beside_literal", "--measure", *arguments)

    result, ratios = {}, {}
    for method in LITERAL_STEPS:
        steps = {side: measure("step", method, side, data) for side in ("literal", *PRECISIONS)}
        rates = {side: step["images_per_second"] for side, step in steps.items()}
        result[f"{method}_step"] = steps
        ratios |= {f"{method}_step_{side}": rates[side] / rates["literal"] for side in PRECISIONS}
    heads = {side: measure("emd_head", side) for side in ("literal", "fsl")}
    ratios["emd_head"] = heads["literal"]["seconds"] / heads["fsl"]["seconds"]
    result |= {"emd_head": heads, "emd_error": emd_error(data, model), "ratios": ratios}
    record(RESULTS / "beside-literal.json", result)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", task, *arguments]:
            measured = {"step": training_step, "emd_head": emd_head}[task](*arguments)
            print(json.dumps(measured | {"peak_gb": peak_gigabytes()}))
        case [data, model]:
            compare(data, model)
        case _:
            sys.exit(__doc__)

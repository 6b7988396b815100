"""Prediction with a pretrained backbone: accuracy, calibration, time, and many classes.

    python -m benchmarks.predicting scale MINI_IMAGENET    the most likely scale, on validation
    python -m benchmarks.predicting score MINI_IMAGENET PHOTOS

MINI_IMAGENET has split folders, and PHOTOS class folders. Run `score` on a quiet machine.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn import functional

from benchmarks.common import RESULTS, SIZE, record
from benchmarks.timing import steps_per_second
from fsl import api
from fsl.config.overrides import resolve
from fsl.data.augment import to_images
from fsl.data.episodes import EpisodeShape, Sampler
from fsl.data.images import to_pixels
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.predicting.head import adapt_head

MODEL = "timm/vit_small_patch14_dinov2.lvd142m"
IMAGES_PER_CLASS, SUPPORT, BINS = 60, 5, 15


def calibration(probabilities, are_right):
    """The expected calibration error is over bins of equal width."""
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    error = np.abs(np.bincount(bins, probabilities - are_right)).sum() / len(bins)
    found = {"accuracy": are_right.mean(), "confidence": probabilities.mean(), "ece": error}
    return {name: float(value) for name, value in found.items()}


@torch.no_grad()
def embedded(model, folder, hardware):
    classes = [sorted(each.glob("*.jpg"))[:IMAGES_PER_CLASS] for each in sorted(folder.glob("*/"))]
    reading = model.dimensions.image_size, model.dimensions.preprocessing
    pixels = np.stack(
        [to_pixels(file.read_bytes(), *reading) for files in classes for file in files]
    )
    with hardware.autocast():
        blocks = [model.embed(to_images(part)) for part in torch.from_numpy(pixels).split(8)]
    return torch.cat(blocks), np.arange(len(classes)).repeat(IMAGES_PER_CLASS)


@torch.no_grad()
def episode_logits(model, features, labels, shot):
    """Among all the classes."""
    shape = EpisodeShape(labels.max() + 1, shot, 15)
    episodes = Sampler(labels, shape).draw(np.random.default_rng(0), 200).episodes(shot)
    return model.logits(features, episodes).flatten(0, 1), episodes.query_labels.flatten()


def scale(mini):
    model = api.load(MODEL).model
    features, labels = embedded(model, Path(mini, "val"), Hardware.detect())
    tasks = [episode_logits(model, features, labels, shot) for shot in (1, SUPPORT)]
    losses = {
        value: [
            float(functional.cross_entropy(logits * value / model.settings.scale, truths))
            for logits, truths in tasks
        ]
        for value in range(10, 41, 2)
    }
    best = min(losses, key=lambda value: sum(losses[value]))
    record(RESULTS / "predicting-scale.json", {"best": best, "loss_at_1_and_5_shots": losses})


def on_photos(photos):
    with TemporaryDirectory() as support:
        queries = []
        for folder in sorted(Path(photos).glob("*/")):
            files = sorted(folder.glob("*.jpg"))
            Path(support, folder.name).mkdir()
            for file in files[:SUPPORT]:
                shutil.copy(file, Path(support, folder.name))
            queries += files[SUPPORT:]
        command = [sys.executable, "-m", "fsl", "predict", MODEL, "--support", support, "--json"]
        started = time.perf_counter()
        rows = json.loads(subprocess.check_output([*command, *queries]))
        seconds = time.perf_counter() - started
    are_right = np.array([Path(row["image"]).parent.name == row["label"] for row in rows])
    found = calibration(np.array([row["probability"] for row in rows]), are_right)
    return {"queries": len(rows), "seconds": seconds} | found


@torch.no_grad()
def many_classes(model, batch):
    """Milliseconds for a query."""
    images = to_images(torch.randint(256, (batch, *[model.dimensions.image_size] * 2, 3)))
    features = model.embed(images)
    head = adapt_head(model, torch.rand(1000, *features.shape[1:]), torch.arange(1000), 1000)
    return {
        name: 1000 / batch / steps_per_second(step, 2, warm_up=1)
        for name, step in {
            "embedding_ms": lambda _: model.embed(images),
            "scoring_ms": lambda _: head(features),
        }.items()
    }


def score(mini, photos):
    model = api.load(MODEL).model
    result = {"model": MODEL, "photos": on_photos(photos)}
    features, labels = embedded(model, Path(mini, "test"), Hardware.detect("float32"))
    logits, truths = episode_logits(model, features, labels, 1)
    best = logits.softmax(1).max(1)
    result["mini_imagenet"] = calibration(best.values.numpy(), (best.indices == truths).numpy())
    result["thousand_classes"] = {"dinov2": many_classes(model, 8)}
    for name in ("protonet", "forget-update", "csei-can"):
        untrained = build(resolve(name, {}).recipe.model, SIZE).eval()
        result["thousand_classes"][name] = many_classes(untrained, 32)
    record(RESULTS / "predicting.json", result)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["scale", mini]:
            scale(mini)
        case ["score", mini, photos]:
            score(mini, photos)
        case _:
            sys.exit(__doc__)

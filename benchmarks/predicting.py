"""Prediction by the clock: beside a plain timm loop, repeated, exported, and as the job grows.

    python -m benchmarks.predicting scale MINI_IMAGENET    the most likely scale, on validation
    python -m benchmarks.predicting photos PHOTOS
    python -m benchmarks.predicting growth

MINI_IMAGENET has split folders, and PHOTOS class folders. The last two need a quiet machine.
"""

import json
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from benchmarks.common import RESULTS, SIZE, in_own_process, record, run_fsl
from fsl import api
from fsl.data.augment import to_images
from fsl.data.episodes import EpisodeShape, Sampler
from fsl.data.images import to_pixels
from fsl.hardware import Hardware
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import save_model
from fsl.storage import locate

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


def timed(*arguments, **environment):
    """A command's seconds and peak memory, and its report."""
    with TemporaryFile() as output:
        started = time.perf_counter()
        samples = run_fsl([*arguments, "--json"], output, **environment)
        seconds, peak = time.perf_counter() - started, max(sum(held) for _, held in samples)
        output.seek(0)
        return {"seconds": seconds, "gb": peak / 1e9}, json.load(output)


@torch.no_grad()
def plain_loop(photos):
    """It only embeds, in float32, with timm's own transform."""
    import timm

    network = timm.create_model(MODEL.removeprefix("timm/"), True, num_classes=0, img_size=224)
    config = timm.data.resolve_model_data_config(network.eval(), {"input_size": (3, 224, 224)})
    transform, files = timm.data.create_transform(**config), sorted(Path(photos).glob("*/*.jpg"))
    for start in range(0, len(files), 32):
        pictures = (Image.open(file).convert("RGB") for file in files[start : start + 32])
        network(torch.stack([*map(transform, pictures)]))
    print(len(files))


def by_onnx(file, images):
    """As docs/predicting.md shows."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    for image in images:
        picture = ImageOps.exif_transpose(Image.open(image)).convert("RGB")
        square = picture.resize((224, 224), Image.Resampling.BILINEAR)
        pixels = np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 255
        yield session.run(["labels"], {"images": pixels})[0][0]


def on_photos(photos, work):
    support, queries, home = work / "support", [], {"FSL_HOME": str(work / "home")}
    for folder in sorted(Path(photos).glob("*/")):
        files = sorted(folder.glob("*.jpg"))
        (support / folder.name).mkdir(parents=True)
        for file in files[:SUPPORT]:
            shutil.copy(file, support / folder.name)
        queries += files[SUPPORT:]
    model = [MODEL, "--support", support]
    # This also fetches the weights.
    timed("export", *model, "--out", work / "model.onnx", "--no-cache", **home)
    predicting, rows = timed("predict", *model, *queries, "--no-cache", **home)
    started = time.perf_counter()
    in_own_process("benchmarks.predicting", "plain", photos)
    result = {"predict": predicting, "plain_loop_seconds": time.perf_counter() - started}
    for name in ("first_check", "second_check"):
        result[name], _ = timed("check", MODEL, "--support", photos, **home)
    labels = np.array([row["label"] for row in rows])
    result["onnx_agrees"] = (labels == [*by_onnx(work / "model.onnx", queries)]).mean()
    result["accuracy"] = (labels == [file.parent.name for file in queries]).mean()
    record(RESULTS / "predicting.json", {"model": MODEL, "queries": len(queries), **result})


def growth(work):
    """Classes grow with DINOv2's rows made up, and images with a network that costs little."""
    predictor, generator, result = api.load(MODEL), np.random.default_rng(0), {}
    size = SIZE.model_copy(update={"image_size": 16})
    save_model(ProtoNet(ProtoNetSettings(), size), tiny := locate(work / "tiny"), 1, {})

    def write_images(folder, count):
        folder.mkdir(parents=True)
        for number in range(count):
            pixels = generator.integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.bmp")
        return folder

    for label in range(10):
        few = write_images(work / f"support/{label}", SUPPORT)
    for count in (100, 1000, 10_000):
        rows = torch.randn(count, 1, 768) + 2 * torch.randn(count, SUPPORT, 768)
        predictor.support.rows = {
            (str(c), str(n)): rows[c, n] for c, n in np.ndindex(count, SUPPORT)
        }
        predictor.save_support(file := work / f"{count}.safetensors")
        result[f"{count} classes"] = {
            "predict": timed("predict", MODEL, "--support", file, few)[0],
            "check": timed("check", MODEL, "--support", file)[0],
        }
    for count in (1000, 10_000, 100_000):
        command = ["predict", tiny, "--support", few.parent, write_images(work / f"{count}", count)]
        result[f"{count} images"] = {"predict": timed(*command, FSL_HOME=f"{work}/home")[0]}
    record(RESULTS / "predicting-growth.json", result)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        match sys.argv[1:]:
            case ["scale", mini]:
                scale(mini)
            case ["photos", photos]:
                on_photos(photos, Path(temporary))
            case ["plain", photos]:
                plain_loop(photos)
            case ["growth"]:
                growth(Path(temporary))
            case _:
                sys.exit(__doc__)

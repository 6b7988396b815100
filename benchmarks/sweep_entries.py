"""Every command and Python entry, at a small size and at one ten times larger.

python -m benchmarks.sweep_entries MINI_IMAGENET [NAME ...]

The folder has split folders. A size is the images of each class, of which there are 15 for training
and 5 each for validation and test. Each command starts from an empty FSL_HOME, and each Python call
from an empty storage and cache. With names, only those are measured again.
Run it on a quiet machine.
"""

import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from PIL import Image

from benchmarks.command import run
from benchmarks.common import RESULTS, record_one
from benchmarks.timing import at_both_sizes
from fsl import api

SMALL, CLASSES = 20, {"train": 15, "val": 5, "test": 5}
FILE = RESULTS / "sweep-entries.json"
ONE_STEP = {"budget": 1e-6, "test": False, "workers": 0}
TWO_TRIALS = {"trials": 2, "rungs": 1, "finalists": 1, "validation.episodes": 2, "test.episodes": 2}


def copy_images(source, folder, count):
    for split, classes in CLASSES.items():
        for own in sorted((source / split).glob("*/"))[:classes]:
            (copy := folder / split / own.name).mkdir(parents=True)
            for file in sorted(own.iterdir())[:count]:
                shutil.copy(file, copy)


def arrays_of(folder):
    files = sorted(folder.glob("*/*"))
    pixels = [np.asarray(Image.open(file).convert("RGB").resize((84, 84))) for file in files]
    return np.stack(pixels), [file.parent.name for file in files]


def python_entries(model, support):
    """Each takes a folder of images, its shards, and a new folder."""
    return {
        "pack": lambda images, _, out: api.pack(images, out / "shards"),
        "train": lambda _, data, out: api.train("protonet", data=data, **ONE_STEP),
        "dry_run": lambda _, data, out: api.dry_run("quick", data=data, workers=0),
        "tune": lambda _, data, out: api.tune(
            "forget-update", data=data, overrides=TWO_TRIALS, **ONE_STEP
        ),
        "erase": lambda _, data, out: api.erase(model, data=data, k=2, workers=0),
        "evaluate": lambda _, data, out: api.evaluate(model, data=data),
        "evaluate a function on arrays": lambda images, *_: api.evaluate(
            lambda batch: batch.mean(3), data=arrays_of(images / "test")
        ),
        "evaluate and plot": lambda _, data, out: api.plot(api.evaluate(model, data=data)),
        "episodes": lambda _, data, out: [*api.episodes(data)],
        "load and predict": lambda images, *_: api.load(model, support).predict(images / "test"),
        "check": lambda images, *_: api.check(model, images / "test"),
        "embed": lambda images, _, out: api.embed(model, images / "test", out / "rows.npz"),
        "export": lambda images, _, out: api.export(model, images / "test", f"{out}/model.onnx"),
        "export for MLflow": lambda images, _, out: api.export(
            model, images / "test", f"{out}/served", format="mlflow"
        ),
    }


def commands(model, support):
    one_step = "--data {data} --budget 1e-6 --no-test"
    trials = " ".join(f"{key}={value}" for key, value in TWO_TRIALS.items())
    return {
        "fsl pack": "pack {images} {out}/shards",
        "fsl train --workers 0": f"train protonet {one_step} --workers 0",
        "fsl train": f"train protonet {one_step}",
        "fsl tune": f"tune forget-update {trials} {one_step} --workers 0",
        "fsl erase": f"erase {model} --data {{data}} --k 2 --workers 0",
        "fsl evaluate": f"evaluate {model} --data {{data}}",
        "fsl predict": f"predict {model} --support {support} {{images}}/test",
        "fsl check": f"check {model} --support {{images}}/test",
        "fsl embed": f"embed {model} {{images}}/test --out {{out}}/rows.npz",
        "fsl export": f"export {model} --support {{images}}/test --out {{out}}/model.onnx",
    }


def sweep(source, folder, names):
    os.environ["FSL_HOME"] = str(home := folder / "home")
    for count in (SMALL, 10 * SMALL):
        copy_images(source, folder / f"images-{count}", count)
        api.pack(folder / f"images-{count}", folder / f"shards-{count}")
    first = {"data": f"{folder}/shards-{SMALL}", "storage": f"{folder}/storage"}
    model = api.train("backbone", **first, **ONE_STEP).model
    support = folder / f"images-{SMALL}/test"

    def places(count):
        return folder / f"images-{count}", f"{folder}/shards-{count}", Path(mkdtemp(dir=folder))

    def of_call(entry, count):
        given = places(count)
        os.environ["FSL_STORAGE"] = f"{given[2]}/storage"
        for file in home.glob("embeddings*"):
            file.unlink()
        started = time.perf_counter()
        entry(*given)
        seconds = time.perf_counter() - started
        del os.environ["FSL_STORAGE"]
        return seconds

    def of_command(line, count):
        given = dict(zip(("images", "data", "out"), places(count), strict=True))
        return 60 * run(line.format(**given).split())[0]["minutes"]

    for clock, entries, repeats in [(of_call, python_entries, 3), (of_command, commands, 1)]:
        for name, entry in entries(model, support).items():
            if name in names or not names:
                record_one(FILE, name, at_both_sizes(partial(clock, entry), SMALL, repeats))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        sweep(Path(sys.argv[1]), Path(temporary), sys.argv[2:])

"""Every method and command, at a small size and at one ten times larger.

    python -m benchmarks.sweep methods DATA             DATA is packed miniImageNet
    python -m benchmarks.sweep commands MINI_IMAGENET   a folder of split folders

`growth` is the ratio of the two times, and should not exceed 10. Run it on a quiet machine.
"""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.command import run
from benchmarks.common import RESULTS, SIZE, in_own_process, last_stage_step, record
from benchmarks.timing import steps_per_second
from fsl.config.overrides import resolve
from fsl.data.augment import to_images
from fsl.data.pool import Pool
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, answer
from fsl.hardware import Hardware
from fsl.models.methods import build

RECIPES = (
    *("protonet", "forget-update", "update-only", "tcn", "gru", "lstm"),
    *("matchingnet", "relationnet", "maml", "snail", "can"),
    *("csei-can", "csei-dense", "csei-emd-fcn", "csei-emd-sampling"),
    *("frn", "bi-frn", "feat", "deepbdc", "dn4", "baseline++", "meta-baseline"),
)


def at_both_sizes(seconds, small):
    """`seconds(size)`, at `small` and at ten times that."""
    times = [seconds(size) for size in (small, 10 * small)]
    return {"sizes": [small, 10 * small], "seconds": times, "growth": times[1] / times[0]}


def method(recipe, data):
    """The recipe's model with one view of an image, and its backbone free to learn."""
    settings = resolve(recipe, {"model.mirror": False}).recipe.model
    hardware, model = Hardware.detect(), build(settings, SIZE).eval()

    def training(episodes):
        stage = {"kind": "episodic", "steps": 10**6, "batch": episodes, "queries": 3}
        stages = {"only": stage | {"optimizer": "adam", "lr": 1e-3}}
        overrides = {"model": settings.model_dump(), "stages": stages}
        step, _ = last_stage_step(recipe, overrides, data, data, first_shards=1)
        return 1 / steps_per_second(step, 1.5, warm_up=3)

    def embedded(count):
        pixels = torch.randint(256, (count, 84, 84, 3), dtype=torch.uint8)
        pool = Pool(pixels, np.arange(count) % 5)
        return partial(pool.transformed, lambda part: model.embed(to_images(part)), hardware)

    def embedding(images):
        embed = embedded(images)
        return 1 / steps_per_second(lambda _: embed(), 0.3, warm_up=1)

    def scoring(shot, features, episodes):
        protocol = Protocol(way=5, shot=shot, queries=15, episodes=episodes)
        score = partial(answer, model, features, protocol, hardware, ProcessGroup())
        return 1 / steps_per_second(lambda _: score(), 0.3, warm_up=episodes < 10)

    features = embedded(100)()
    return {
        "step_of_episodes": at_both_sizes(training, 1),
        "embedding_images": at_both_sizes(embedding, 64),
        "scoring_1_shot_episodes": at_both_sizes(partial(scoring, 1, features), 3),
        "scoring_5_shot_episodes": at_both_sizes(partial(scoring, 5, features), 3),
    }


def methods(data):
    result = {name: in_own_process("benchmarks.sweep", "method", name, data) for name in RECIPES}
    record(RESULTS / "sweep-methods.json", result)


def commands(source):
    with TemporaryDirectory() as temporary:
        record(RESULTS / "sweep-commands.json", _commands(Path(source), Path(temporary)))


def _commands(source, folder):
    """Each from an empty FSL_HOME. The sizes are images in each of the 100 classes."""

    def seconds(*arguments):
        return 60 * run(arguments)[0]["minutes"]

    def timed(small, *arguments):
        return at_both_sizes(lambda n: seconds(*(a.format(n=n) for a in arguments)), small)

    for count in (6, 60, 600):
        for own in source.glob("*/*/"):
            (copy := folder / str(count) / own.relative_to(source)).mkdir(parents=True)
            for file in sorted(own.iterdir())[:count]:
                (copy / file.name).write_bytes(file.read_bytes())
    images, packed = f"{folder}/{{n}}", f"{folder}/packed-{{n}}"
    result = {"pack": timed(60, "pack", images, packed)}
    seconds("pack", images.format(n=6), packed.format(n=6))
    one_step = ["--budget", "1e-6", "--no-test", "--data"]
    first = ["train", "backbone", "--workers", "0", "--storage", f"{folder}/storage"]
    model = run([*first, *one_step, packed.format(n=60)])[1]["model"]
    for workers in "01":
        train = ["train", "backbone", "--workers", workers, *one_step, packed]
        result[f"train_one_step_{workers}_workers"] = timed(60, *train)
    result["evaluate"] = timed(60, "evaluate", model, "--data", packed)
    result["erase"] = timed(6, "erase", model, "--workers", "0", "--data", packed)
    result["predict"] = timed(
        60, "predict", model, "--support", f"{folder}/6/test", f"{images}/test"
    )
    started = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "fsl", "--help"])
    return result | {"help_seconds": time.perf_counter() - started}


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["method", recipe, data]:
            print(json.dumps(method(recipe, data)))
        case ["methods", data]:
            methods(data)
        case ["commands", source]:
            commands(source)
        case _:
            sys.exit(__doc__)

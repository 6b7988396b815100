"""Every method and rule, at a small size and at one ten times larger.

python -m benchmarks.sweep_methods SHARDS [NAME ...]

`growth` is the ratio of the two times, and should not exceed 10. Run it on a quiet machine.
"""

import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.common import RESULTS, SIZE, last_stage_step, record_one
from benchmarks.timing import at_both_sizes, steps_per_second
from fsl.config.overrides import resolve
from fsl.data.augment import to_images
from fsl.data.pool import Pool
from fsl.distributed import ProcessGroup
from fsl.evaluation.fitted import with_head
from fsl.evaluation.scoring import Protocol, answer
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.rules import RULES

RECIPES = (
    *("protonet", "forget-update", "update-only", "tcn", "gru", "lstm"),
    *("matchingnet", "relationnet", "maml", "snail"),
    *("dense", "can", "csei-can", "emd-fcn", "emd-sampling"),
    *("frn", "bi-frn", "feat", "deepbdc", "dn4", "baseline++", "meta-baseline"),
)
HEADS = ("cosine", "whitened", *RULES)
LEAST_SECONDS = 0.15


def seconds_of(step):
    return 1 / steps_per_second(step, LEAST_SECONDS, warm_up=0)


def settings_of(recipe):
    return resolve(recipe, {"model.mirror": False}).recipe.model


def training(recipe, data, storage):
    """With the backbone free to learn, on episodes of 10 images."""
    steps = {}
    for episodes in (1, 10):
        stage = {"kind": "episodic", "steps": 10**6, "batch": episodes, "queries": 1}
        stages = {"only": stage | {"optimizer": "adam", "lr": 1e-3}}
        overrides = {"model": settings_of(recipe).model_dump(), "stages": stages}
        steps[episodes], _ = last_stage_step(recipe, overrides, data, storage, first_shards=1)
        steps[episodes](0)
    return {"step_of_episodes": at_both_sizes(lambda episodes: seconds_of(steps[episodes]), 1)}


def scoring(model, hardware, episodes):
    def embedded(count):
        pixels = torch.randint(256, (count, 84, 84, 3), dtype=torch.uint8)
        pool = Pool(pixels, np.arange(count) % 5)
        return pool.transformed(lambda part: model.embed(to_images(part)), hardware)

    def answering(shot, count):
        protocol = Protocol(way=5, shot=shot, queries=15, episodes=count)
        return seconds_of(lambda _: answer(model, features, protocol, hardware, ProcessGroup()))

    features = embedded(100)
    return {
        "embedding_images": at_both_sizes(lambda n: seconds_of(lambda _: embedded(n)), 8),
        "scoring_1_shot_episodes": at_both_sizes(partial(answering, 1), episodes),
        "scoring_5_shot_episodes": at_both_sizes(partial(answering, 5), episodes),
    }


def measure(name, data, hardware):
    if name in HEADS:
        return scoring(with_head(build(settings_of("protonet"), SIZE), name).eval(), hardware, 20)
    model = build(settings_of(name), SIZE).eval()
    with TemporaryDirectory() as storage:
        step = training(name, data, storage)
    return step | scoring(model, hardware, 2 if model.keeps_images else 4)


if __name__ == "__main__":
    data, *names = sys.argv[1:]
    for name in names or (*HEADS, *RECIPES):
        record_one(RESULTS / "sweep-methods.json", name, measure(name, data, Hardware.detect()))

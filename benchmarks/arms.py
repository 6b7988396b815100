"""Runs named ARM-SEED beside those of the first arm, on the same test episodes.

python -m benchmarks.arms SHARDS STORAGE RESULT.json SEEDS CONTROL ARM ...
"""

import math
import sys
from itertools import product
from statistics import fmean

import numpy as np
from scipy.special import stdtrit

from benchmarks.common import record
from benchmarks.engine import SHOTS
from fsl.data.manifest import Dataset
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, answer, embed_split
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.stages.runs import Run
from fsl.storage import locate


def seeds_half_width(accuracies):
    """Of a difference between two of [arms, seeds], with the seeds' variance pooled over all arms.

    Two seeds of one pair alone would leave one degree of freedom, and rule out nothing.
    """
    arms, seeds = accuracies.shape
    within_arms = accuracies - accuracies.mean(1, keepdims=True)
    residuals, freedom = within_arms - within_arms.mean(0), (arms - 1) * (seeds - 1)
    return stdtrit(freedom, 0.975) * math.sqrt(2 * (residuals**2).sum() / freedom / seeds)


def compared(answers):
    """For each arm's answers by seed, the control's first."""
    accuracies = {arm: [each.score().accuracy for each in own] for arm, own in answers.items()}
    of_seeds = seeds_half_width(np.array([*accuracies.values()]))
    control, rows = next(iter(answers.values())), {}
    for arm, own in answers.items():
        rows[arm] = {"accuracy": fmean(accuracies[arm]), "by_seed": accuracies[arm]}
        if own is not control:
            gains = [each.gain_over(other) for each, other in zip(own, control, strict=True)]
            rows[arm]["difference"] = fmean(gain.accuracy for gain in gains)
            rows[arm]["ci95"] = math.hypot(fmean(gain.ci95 for gain in gains), of_seeds)
    return rows


def compare(data, storage, file, seeds, *arms):
    hardware, dataset = Hardware.detect(), Dataset.open(locate(data))
    answers = {shot: {arm: [] for arm in arms} for shot in SHOTS}
    for arm, seed in product(arms, range(int(seeds))):
        model = load_model(Run.find(locate(storage), f"{arm}-{seed}").model)
        features = embed_split(model, dataset.split("test"), hardware)
        for shot in SHOTS:
            protocol = Protocol(way=5, shot=shot, queries=15, episodes=2000)
            answers[shot][arm].append(answer(model, features, protocol, hardware, ProcessGroup()))
    tables = {f"{shot}-shot": compared(answers[shot]) for shot in SHOTS}
    record(file, {"fingerprint": dataset.fingerprint} | tables)


if __name__ == "__main__":
    compare(*sys.argv[1:])

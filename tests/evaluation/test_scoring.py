import numpy as np
import pytest
import torch

from fsl.data.episodes import ABSENT, Sampler
from fsl.data.pool import Pool
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, answer
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNetSettings


def test_accuracies_equal_a_loop_over_episodes_and_queries():
    generator = np.random.default_rng(0)
    labels = np.repeat(np.arange(7), [2, 3, 5, 30, 30, 30, 30])
    features = generator.normal(size=(7, 3000))[labels] + 6 * generator.normal(size=(130, 3000))
    protocol = Protocol(way=4, shot=2, queries=5, episodes=40)
    settings = ProtoNetSettings(distance="euclidean")
    model = build(settings, Dimensions(image_size=16, way=4, base_classes=2))
    pool = Pool(torch.from_numpy(features)[:, None, None], labels)
    fast = answer(model, pool, protocol, Hardware.detect(), ProcessGroup())

    episodes = Sampler(labels, protocol.shape).draw(np.random.default_rng(0), 40).episodes(2)
    slow = []
    for support, _, queries, truths, _ in zip(*(f.numpy() for f in episodes), strict=True):
        means = features[support].reshape(4, 2, -1).mean(1)
        right = [
            np.linalg.norm(means - features[query], axis=1).argmin() == truth
            for query, truth in zip(queries, truths, strict=True)
            if truth != ABSENT
        ]
        slow.append(np.mean(right))
    score = fast.score()
    assert 0.4 < score.accuracy == pytest.approx(np.mean(slow)) and score.accuracy < 0.95
    assert score.episode_ci95 == pytest.approx(1.96 * np.std(slow, ddof=1) / 40**0.5)

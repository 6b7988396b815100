"""Intervals against the truth, in a world whose classes are Gaussian."""

import numpy as np
import pytest

from fsl.data.episodes import EpisodeShape, Sampler
from fsl.evaluation.intervals import accuracy, mean_of

MEANS = np.random.default_rng(0).normal(size=(6, 8))


def answers(seed, images, shot, episodes, dimensions=(8,)):
    """The episodes, and which queries the nearest mean gets right in that many dimensions."""
    generator, labels = np.random.default_rng(seed), np.arange(len(MEANS)).repeat(images)
    features = MEANS[labels] + 1.2 * generator.normal(size=(len(labels), MEANS.shape[1]))
    drawn = Sampler(labels, EpisodeShape(5, shot, 15)).draw(generator, episodes).episodes(shot)
    means = features[drawn.support].reshape(episodes, 1, 5, shot, -1).mean(3)
    # Each mean's squared distance from a query, less what all means share.
    queries, labels = features[drawn.queries], drawn.query_labels.numpy()
    return drawn, *(
        ((means[..., :n] ** 2).sum(-1) - 2 * queries[..., :n] @ means[:, 0, :, :n].mT).argmin(-1)
        == labels
        for n in dimensions
    )


@pytest.mark.parametrize(("images", "shot"), [(8, 1), (25, 1), (25, 5), (600, 1)])
def test_the_interval_covers_the_sample_of_images(images, shot):
    drawn, ours, theirs = answers(0, 20_000, shot, 8000, (8, 4))
    truths = ours.mean(), ours.mean() - theirs.mean()
    scores, gains = [], []
    for seed in range(1, 101):
        drawn, ours, theirs = answers(seed, images, shot, 300, (8, 4))
        scores.append(accuracy(drawn, ours))
        gains.append(mean_of(drawn, ours.astype(np.float32) - theirs))
    for truth, found in zip(truths, (scores, gains), strict=True):
        errors = np.array([each.accuracy - truth for each in found])
        widths = np.array([each.ci95 for each in found])
        assert np.mean(abs(errors) < widths) >= 0.88
        assert widths.mean() < 1.5 * 1.96 * errors.std()
    if images < 100:
        assert (
            np.mean([abs(each.accuracy - truths[0]) < each.episode_ci95 for each in scores]) < 0.6
        )


def test_no_mistake_among_few_images_is_no_certainty():
    drawn, right = answers(0, 10, 1, 500)
    assert accuracy(drawn, np.ones_like(right)).ci95 == pytest.approx(3 / 60)

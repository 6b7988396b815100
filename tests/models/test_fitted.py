import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fsl.models.fitted import Familiarity, fit_head, spare_rows
from fsl.models.methods.base import class_means
from fsl.models.whitening import Scatter

SIZES = st.lists(st.integers(1, 6), min_size=2, max_size=20)


def support(sizes, dimensions, seed):
    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randn(sum(sizes), dimensions, generator=generator, dtype=torch.float64) + 1
    return functional.normalize(vectors), torch.arange(len(sizes)).repeat_interleave(
        torch.tensor(sizes)
    )


def literal(vectors, labels, ridge, query, left_out=None):
    """The variance, the noise and the means' share of the scatter are of the whole support."""

    def spread(vectors, labels):
        means = torch.stack([vectors[labels == each].mean(0) for each in labels.unique()])
        return means, vectors - means[labels], labels.bincount()

    means, residuals, sizes = spread(vectors, labels)
    shared = 0.1 * min(1, 16 / len(means)) * means.T @ means
    within = residuals.square().sum() / max(1, len(labels) - len(means))
    noise = within / max((means.square().sum(1) - within / sizes).mean(), within / 10)
    most, strength = sizes.max(), ridge * vectors.var(0, correction=0).sum()
    is_kept = torch.arange(len(labels)) != (-1 if left_out is None else left_out)
    means, residuals, sizes = spread(vectors[is_kept], labels[is_kept])
    metric = (torch.eye(len(query)) + (residuals.T @ residuals + shared) / strength).inverse()
    cosines = [
        m @ metric @ query / (m @ metric @ m * (query @ metric @ query)).sqrt() for m in means
    ]
    return torch.stack(cosines) * ((1 + noise / sizes) / (1 + noise / most)).sqrt()


@given(SIZES, st.sampled_from([3, 40]), st.sampled_from([0.03, 1, math.inf]), st.integers(0, 99))
def test_the_closed_forms_equal_a_fit_without_each_example(sizes, dimensions, ridge, seed):
    vectors, labels = support(sizes, dimensions, seed)
    scatter, (query, _) = Scatter(vectors, labels), support([1], dimensions, seed + 100)
    close = {"atol": 1e-5, "rtol": 1e-5}
    expected = literal(vectors, labels, ridge, query[0])
    torch.testing.assert_close(scatter.cosines(ridge)(query)[0], expected, **close)
    rows = spare_rows(labels)[::3]
    for row, found in zip(rows, scatter.held_out(ridge, rows), strict=True):
        expected = literal(vectors, labels, ridge, vectors[row], row)
        torch.testing.assert_close(found, expected, **close)


def draw(count, nuisance, seed, classes=10):
    """Classes differ in 30 dimensions, and all vary by `nuisance` in two more."""
    centres = torch.randn(classes, 32, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(classes, count, 32, generator=torch.Generator().manual_seed(seed))
    vectors = centres[:, None] + 3 + noise * torch.tensor([1.5] * 30 + [nuisance] * 2)
    return functional.normalize(vectors.flatten(0, 1)), torch.arange(classes).repeat_interleave(
        count
    )


def test_it_looks_past_what_varies_within_classes_and_knows_how_often_it_is_right():
    def outcome(name, seed):
        (vectors, labels), (queries, truths) = draw(15, 9, seed), draw(100, 9, 99)
        fit = fit_head(name, [vectors], labels)
        best = (fit.scale * fit.cosines()(queries)).softmax(1).max(1)
        return torch.stack([(best.indices == truths).float().mean(), best.values.mean()])

    whitened, cosine = (
        torch.stack([outcome(name, seed) for seed in range(1, 11)]).mean(0).tolist()
        for name in ("whitened", "cosine")
    )
    assert whitened[1] == pytest.approx(whitened[0], abs=0.05)
    assert whitened[0] > cosine[0] + 0.15


def test_the_support_chooses_the_reading():
    (telling, labels), (blind, _) = draw(6, 1, 1), support([60], 32, 0)
    assert fit_head("whitened", [blind.float(), telling], labels).reading == 1
    assert fit_head("whitened", [telling, blind.float()], labels).reading == 0


@pytest.mark.parametrize("sizes", [[1, 1], [2, 1], [3, 3]])
def test_examples_that_are_all_alike_give_even_chances(sizes):
    _, labels = support(sizes, 4, 0)
    vectors = torch.full((len(labels), 4), 0.5)
    fit = fit_head("whitened", [vectors], labels)
    chances = (fit.scale * fit.cosines()(vectors)).softmax(1)
    torch.testing.assert_close(chances, torch.full_like(chances, 0.5), atol=0.01, rtol=0)


@pytest.mark.parametrize("members", [8, 60, 900])
def test_familiarity_turns_away_the_share_of_members_that_is_asked(members):
    torch.manual_seed(0)
    new = torch.randn(2000)
    found = torch.stack([Familiarity(torch.randn(members))(new) for _ in range(100)])
    for share in (0.05, 0.5):
        assert (found < share).float().mean() == pytest.approx(share, abs=0.03)
    assert Familiarity(torch.randn(members))(torch.tensor([-99.0, 99.0])).tolist() == [0, 1]


def test_the_means_of_many_classes_leave_out_absent_examples():
    values, labels = torch.randn(1, 900, 2), torch.arange(900)[None] % 300
    labels[0, 600:] = -100
    expected = values[:, :600].view(1, 2, 300, 2).mean(1)
    torch.testing.assert_close(class_means(values, labels, 300), expected)

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fsl.models.fitted import Familiarity, fit_head
from fsl.models.means import class_means
from fsl.models.whitening import Scatter, spare_rows

SIZES = st.lists(st.integers(1, 6), min_size=2, max_size=20)


def support(sizes, dimensions, seed):
    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randn(sum(sizes), dimensions, generator=generator, dtype=torch.float64) + 1
    return functional.normalize(vectors), torch.arange(len(sizes)).repeat_interleave(
        torch.tensor(sizes)
    )


def literal(vectors, labels, ridge, query, left_out=-1):
    """With the classes' sizes. The variance and the means' scatter are of the whole support."""

    def means_of(vectors, labels):
        return torch.stack([vectors[labels == each].mean(0) for each in labels.unique()])

    means, strength = means_of(vectors, labels), ridge * vectors.var(0, correction=0).sum()
    shared = 0.1 * min(1, 16 / len(means)) * means.T @ means
    vectors, labels = (each[torch.arange(len(labels)) != left_out] for each in (vectors, labels))
    residuals = vectors - (means := means_of(vectors, labels))[labels]
    metric = (torch.eye(len(query)) + (residuals.T @ residuals + shared) / strength).inverse()
    lengths = ((means @ metric * means).sum(1) * (query @ metric @ query)).sqrt()
    return means @ metric @ query / lengths, labels.bincount()


def noise_of(vectors, labels, ridge):
    """By bisection."""
    if not len(rows := spare_rows(labels)):
        return 0
    own = [literal(vectors, labels, ridge, vectors[row], row)[0][labels[row]] for row in rows]
    cosine = torch.stack(own).mean().clamp(min=0.2)
    share, low, high = (1 / (labels.bincount()[labels[rows]] - 1)).mean(), 0, 99
    for _ in range(40):
        noise = (low + high) / 2
        is_too_low = ((1 + noise) * (1 + noise * share)) ** -0.5 > cosine
        low, high = (noise, high) if is_too_low else (low, noise)
    return noise


@given(SIZES, st.sampled_from([3, 40]), st.sampled_from([0.03, 1, math.inf]), st.integers(0, 99))
def test_the_closed_forms_equal_a_fit_without_each_example(sizes, dimensions, ridge, seed):
    vectors, labels = support(sizes, dimensions, seed)
    scatter, (query, _) = Scatter(vectors, labels), support([1], dimensions, seed + 100)
    noise, rows = noise_of(vectors, labels, ridge), spare_rows(labels)[::3]

    def check(found, *arguments):
        cosines, counts = literal(vectors, labels, ridge, *arguments)
        expected = cosines * ((1 + noise / counts) / (1 + noise / max(sizes))).sqrt()
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)

    check(scatter.cosines(ridge)(query)[0], query[0])
    for row, found in zip(rows, scatter.held_out(ridge, rows), strict=True):
        check(found, vectors[row], row)


def draw(count, nuisance, seed, classes=10, spread=1.5):
    """Classes differ in 30 dimensions, and all vary by `nuisance` in two more."""
    centres = torch.randn(classes, 32, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(classes, count, 32, generator=torch.Generator().manual_seed(seed))
    vectors = centres[:, None] + 3 + noise * torch.tensor([spread] * 30 + [nuisance] * 2)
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


def test_classes_of_one_example_hold_their_own_beside_larger_ones():
    right = torch.zeros(2, 500)
    for seed in range(1, 11):
        (vectors, labels), (queries, truths) = (
            draw(15, 3, seed, spread=1),
            draw(50, 3, 99, spread=1),
        )
        is_kept = (labels < 5) | (torch.arange(150) % 15 == 0)
        vectors, labels = vectors[is_kept], labels[is_kept]
        plain = queries @ functional.normalize(class_means(vectors[None], labels[None], 10)[0]).T
        ours = fit_head("whitened", [vectors], labels).cosines()(queries)
        right += (torch.stack([plain, ours]).argmax(2) == truths) / 10
    (plain_large, plain_lone), (large, lone) = right.view(2, 2, -1).mean(2).tolist()
    assert lone > plain_lone + 0.15 and large + lone > plain_large + plain_lone


def test_two_members_that_happen_to_agree_do_not_turn_the_rest_away():
    assert Familiarity(torch.tensor([0.7, 0.7]))(torch.tensor([0.55])) > 0.05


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

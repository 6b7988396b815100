from functools import partial

import pytest
import torch
from torch import nn

from fsl.data.episodes import ABSENT
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.can import CanSettings
from fsl.models.methods.dense import DenseSettings
from fsl.models.methods.protonet import ProtoNetSettings
from fsl.models.modulation import Modulation
from tests.reference import can as literal

WAY, LABELS = 3, torch.tensor([[2, 0, 1, 2, 1, 0], [0, 0, 0, 1, 2, 2]])
AS_SHIPPED = partial(CanSettings, attention_weight=25, dense_loss=False)
MODULATIONS = [
    {},
    {"modulation": "both"},
    {"modulation": "both", "modulation_form": "concatenated"},
    {"modulation": "spatial"},
    {"modulation": "channel"},
]


def case(settings, training):
    torch.manual_seed(0)
    model = build(settings, Dimensions(image_size=48, way=WAY, base_classes=7))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            # With no bias, a prototype less itself would lie on the ReLU's kink.
            nn.init.normal_(layer.bias, std=0.3)
            nn.init.normal_(layer.running_mean, std=0.1)
            nn.init.uniform_(layer.running_var, 0.5, 2)
    maps = (torch.randn(2, n, 6, 3, 3, dtype=torch.float64, requires_grad=True) for n in (6, 4))
    return model.double().train(training), *maps


def literal_sides(model, support, queries, divisor=1):
    means = [[support[b][LABELS[b] == c].mean(0) for c in range(WAY)] for b in range(2)]
    sides = torch.stack([torch.stack(row) for row in means]), queries
    return literal.modulate(model.modulation, *sides, divisor) if model.modulation else sides


def assert_same(fast, slow, inputs):
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-11)
    direction = torch.randn_like(fast)
    pairs = (torch.autograd.grad(output, inputs, direction) for output in (fast, slow))
    for ours, theirs in zip(*pairs, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-10)
    assert theirs.abs().max() > 1e-4


def head_parameters(model, *left_out):
    skipped = ("backbone", *left_out)
    return [weight for name, weight in model.named_parameters() if not name.startswith(skipped)]


@pytest.mark.parametrize("modulation", MODULATIONS, ids=str)
@pytest.mark.parametrize("settings", [CanSettings, AS_SHIPPED, DenseSettings])
class TestEqualsTheLiteralEquationsInValuesAndGradients:
    def test_scores(self, settings, modulation):
        model, support, queries = case(settings(width=6, **modulation), training=False)
        fast = model.score(model.adapt(support.movedim(2, -1), LABELS, WAY), queries.movedim(2, -1))
        slow = literal.score(model, *literal_sides(model, support, queries))
        assert_same(fast, slow, [*head_parameters(model, "linear"), support, queries])

    def test_losses(self, settings, modulation):
        model, support, queries = case(settings(width=6, **modulation), training=True)
        labels = torch.randint(WAY, (2, 4)), torch.randint(7, (2, 4))
        task = model.adapt(support.movedim(2, -1), LABELS, WAY)
        fast = model.loss(task, queries.movedim(2, -1), *labels)
        slow = literal.loss(model, *literal_sides(model, support, queries), *labels)
        assert_same(fast, slow, [*head_parameters(model), support, queries])


def test_modulated_euclidean_prototypes_stay_the_size_of_queries():
    settings = ProtoNetSettings(width=6, distance="euclidean", modulation="both")
    model, support, queries = case(settings, training=False)
    fast = model.score(model.adapt(support.movedim(2, -1), LABELS, WAY), queries.movedim(2, -1))
    sides = literal_sides(model, support, queries, divisor=1.5)
    slow = -(sides[0][:, None] - sides[1][:, :, None]).square().sum((3, 4, 5))
    assert_same(fast.log_softmax(-1), slow.log_softmax(-1), [support, queries])


def test_an_absent_query_adds_nothing_to_either_loss():
    model, support, queries = case(CanSettings(width=6), training=False)
    task, queries = model.adapt(support.movedim(2, -1), LABELS, WAY), queries.movedim(2, -1)
    labels = torch.tensor([[1, 2, 0, ABSENT]] * 2)
    fewer = model.loss(task, queries[:, :3], labels[:, :3], labels[:, :3])
    torch.testing.assert_close(model.loss(task, queries, labels, labels), fewer)


def test_averaged_modulation_is_free_of_the_number_and_order_of_classes():
    model, support, queries = case(CanSettings(width=6, modulation="both"), training=False)
    support, queries = support.movedim(2, -1), queries.movedim(2, -1)
    labels, order = torch.arange(6).expand(2, 6), torch.tensor([3, 5, 0, 2, 1, 4])
    shuffled = model.score(model.adapt(support[:, order], labels, 6), queries)
    expected = model.score(model.adapt(support, labels, 6), queries)[..., order]
    torch.testing.assert_close(shuffled, expected)
    assert not model.settings.tied_to_way
    assert CanSettings(modulation="both", modulation_form="concatenated").tied_to_way


def test_published_sizes():
    modulation = Modulation(512, spatial=True, channel=True, concatenated_way=5, kernel=3)
    assert sum(weight.numel() for weight in modulation.parameters()) == 890_496
    model = build(
        CanSettings(backbone="resnet12"), Dimensions(image_size=84, way=5, base_classes=64)
    )
    assert [layer.weight.shape for layer in model.fusion[::3]] == [(6, 36), (36, 6)]

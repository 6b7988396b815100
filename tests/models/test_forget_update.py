import pytest
import torch

from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.forget_update import ForgetUpdateSettings
from tests.reference import forget_update as literal


@pytest.mark.parametrize(
    ("channels", "vector", "filters", "way", "shot"),
    [(64, 64, 16, 5, 1), (16, 4, (3, 5), 3, 2), (11, 2, 4, 2, 3), (2, 3, 1, 4, 1)],
)
def test_equals_the_literal_equations_in_values_and_gradients(channels, vector, filters, way, shot):
    torch.manual_seed(0)
    settings = ForgetUpdateSettings(width=channels, channel_vector=vector, filter_size=filters)
    model = build(settings, Dimensions(image_size=16, way=way, base_classes=2)).double()
    support = torch.randn(2, way * shot, channels, vector, dtype=torch.float64, requires_grad=True)
    queries = torch.randn(2, 2, channels, vector, dtype=torch.float64, requires_grad=True)
    labels = torch.stack([torch.randperm(way * shot) % way for _ in range(2)])

    fast = model.score(model.adapt(support, labels, way), queries)
    slow = torch.stack(
        [
            torch.stack([literal.logits(model, support[b], labels[b], q) for q in queries[b]])
            for b in range(2)
        ]
    )
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-12)

    inputs = [support, queries, *model.blocks.parameters(), *model.predictor.parameters()]
    direction = torch.randn_like(fast)
    pairs = (torch.autograd.grad(output, inputs, direction) for output in (fast, slow))
    for ours, theirs in zip(*pairs, strict=True):
        assert theirs.abs().max() > 1e-6
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-11)


def test_default_head_has_the_papers_size():
    settings = ForgetUpdateSettings(backbone="conv4-pooled-twice")
    model = build(settings, Dimensions(image_size=84, way=5, base_classes=64))
    assert sum(parameter.numel() for parameter in model.blocks.parameters()) == 6_564_688
    assert model.squeeze.first.in_features == 361
    assert model.predictor[0].in_features == 672

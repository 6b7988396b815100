import pytest
import torch

from fsl.data.episodes import ABSENT
from fsl.models.methods import build, parse_settings
from fsl.models.methods.base import Dimensions
from tests.reference import maps as literal

# The first class has one image, the second three, and the third two.
LABELS = torch.tensor([0, ABSENT, ABSENT, 1, 1, 1, 2, 2, ABSENT])


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"method": "frn"}, literal.frn),
        ({"method": "bi-frn"}, literal.bi_frn),
        ({"method": "dn4"}, literal.dn4),
        ({"method": "feat"}, literal.feat),
        ({"method": "deepbdc"}, literal.deepbdc),
        ({"method": "deepbdc", "channels": 4}, literal.deepbdc),
        ({"method": "meta-baseline"}, literal.meta_baseline),
        ({"method": "baseline++", "fit_steps": 10}, literal.baseline_plus),
    ],
    ids=lambda value: value["method"] if isinstance(value, dict) else "",
)
def test_equals_the_literal_equations_on_uneven_classes(settings, reference):
    torch.manual_seed(0)
    size = Dimensions(image_size=48, way=3, base_classes=2)
    model = build(parse_settings(settings | {"width": 6}), size).double().eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    maps = torch.rand(2, 11, 6, 3, 3, dtype=torch.float64, requires_grad=True)
    features = model.project(maps.flatten(0, 1)).unflatten(0, (2, 11))
    fast = model.score(model.adapt(features[:, :9], LABELS.expand(2, -1), 3), features[:, 9:])
    slow = torch.stack(
        [
            reference(model, [episode[:9][LABELS.eq(label)] for label in range(3)], query)
            for episode in maps
            for query in episode[9:]
        ]
    ).view(fast.shape)
    assert fast.std(-1).min() > 1e-3
    torch.testing.assert_close(fast, slow, rtol=0, atol=1e-9)

    direction, inputs = torch.randn_like(fast), [maps, *model.parameters()]
    ours, theirs = (
        torch.autograd.grad(output, inputs, direction, materialize_grads=True)
        for output in (fast, slow)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-8)


def test_baseline_plus_learns_from_the_base_labels_alone():
    size = Dimensions(image_size=32, way=2, base_classes=4)
    model = build(parse_settings({"method": "baseline++", "width": 6}), size)
    queries, base_labels = torch.rand(1, 3, 6), torch.tensor([[3, 0, ABSENT]])
    logits = 10 * torch.cosine_similarity(queries[0, :2, None], model.directions, dim=2)
    expected = torch.nn.functional.cross_entropy(logits, base_labels[0, :2])
    torch.testing.assert_close(model.loss(None, queries, None, base_labels), expected)

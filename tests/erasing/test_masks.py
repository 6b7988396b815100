import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsl.erasing.masks import activations, holes
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.classifier import ClassifierSettings


def classifier(seed):
    torch.manual_seed(seed)
    size = Dimensions(image_size=32, way=2, base_classes=6)
    return build(ClassifierSettings(width=5), size).double().eval()


def literal_maps(linear, features, k):
    """Equation 6, for one image."""
    scores = linear(features.mean((1, 2))).tolist()
    maps = []
    for c in sorted(range(len(scores)), key=lambda c: -scores[c])[:k]:
        own = sum(linear.weight[c, i] * features[i] for i in range(len(features)))
        maps.append((own - own.min()) / (own.max() - own.min()))
    return torch.stack(maps)


def bilinear(coarse, size):
    places = (np.arange(size) + 0.5) * len(coarse) / size - 0.5
    for _ in range(2):
        coarse = np.array([np.interp(places, np.arange(len(row)), row) for row in coarse]).T
    return coarse


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 6), st.integers(12, 40))
def test_maps_and_holes_equal_the_literal_equations(seed, k, side, size):
    model = classifier(seed)
    features = torch.randn(2, 5, side, side, dtype=torch.float64, requires_grad=True)
    fast = activations(model, features, k)
    slow = torch.stack([literal_maps(model.linear, image, k) for image in features])
    torch.testing.assert_close(fast, slow)
    inputs, direction = (features, model.linear.weight), torch.randn_like(fast)
    torch.testing.assert_close(*(torch.autograd.grad(m, inputs, direction) for m in (fast, slow)))

    upsampled = [[bilinear(one, size) for one in image] for image in slow.detach().numpy()]
    assert (holes(fast.detach(), size).numpy() == (np.array(upsampled) > 200 / 255)).all()


def test_a_constant_map_cuts_no_hole():
    maps = activations(classifier(0), torch.ones(1, 5, 3, 3, dtype=torch.float64), 4)
    assert maps.isfinite().all() and not holes(maps, 20).any()

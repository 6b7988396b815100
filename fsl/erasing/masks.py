"""Where a classifier looks (Zhou et al. 2016), and the holes that hide those places."""

import torch
from torch import Tensor
from torch.nn import functional

from fsl.evaluation.inspection import unit_range
from fsl.models.methods.base import Method
from fsl.models.precision import full_precision, widen

THRESHOLD = 200 / 255


def activations(classifier: Method, features: Tensor, k: int) -> Tensor:
    """[images, K, h, w] from 0 to 1, for the K likeliest classes, given the backbone's maps."""
    linear = classifier.linear
    assert linear
    with full_precision(features):
        # For every class, so that a rank's map does not depend on K, even by rounding.
        maps = torch.einsum("nc,ichw->inhw", linear.weight, widen(features))
    classes = (maps.mean((2, 3)) + linear.bias).argsort(descending=True, stable=True)[:, :k]
    return unit_range(maps.take_along_dim(classes[..., None, None], dim=1))


def holes(maps: Tensor, size: int, threshold: float = THRESHOLD) -> Tensor:
    """[images, K, size, size], true where the upsampled map exceeds the threshold."""
    return functional.interpolate(maps.contiguous(), size, mode="bilinear") > threshold

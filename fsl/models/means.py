"""The mean of each class."""

import torch
from torch import Tensor

from fsl.data.episodes import ABSENT
from fsl.models.precision import full_precision

_MOST_CLASSES_IN_A_PRODUCT = 256


def members_by_class(labels: Tensor, way: int) -> Tensor:
    """[B, N, S] for [B, S] labels, true where an image is of a class."""
    return labels[:, None] == torch.arange(way, device=labels.device)[:, None]


def class_means(support: Tensor, labels: Tensor, way: int) -> Tensor:
    if way > _MOST_CLASSES_IN_A_PRODUCT:
        # A table of classes by images would grow with the square of the classes.
        episodes = zip(support, labels, labels != ABSENT, strict=True)
        return torch.stack([means_by_class(x[has], y[has], way) for x, y, has in episodes])
    members = members_by_class(labels, way)
    with full_precision(support):
        shares = members.to(support.dtype) / members.sum(-1, keepdim=True)
        return (shares @ support.flatten(2)).view(-1, way, *support.shape[2:])


def means_by_class(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[classes, ...] for [S, ...] values and their [S] labels."""
    sums = values.new_zeros(classes, *values.shape[1:]).index_add_(0, labels, values)
    return sums / labels.bincount(minlength=classes).view(-1, *[1] * (values.ndim - 1))

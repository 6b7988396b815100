"""A method adapted to a support of any number of classes, with any number of images in each."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.methods.base import Method
from fsl.models.precision import widen


def adapt_head(model: Method, support: Tensor, labels: Tensor, classes: int) -> "Head":
    """For [S, ...] features and their [S] labels."""
    is_crowded = model.most_classes is not None and classes > model.most_classes
    return (Shortlist if is_crowded else Whole)(model, support, labels, classes)


class Head(nn.Module):
    """From [Q, ...] features to [Q, classes] logits."""

    shortlist: int | None = None

    def __init__(self, model: Method, support: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        self.model, self.classes = model, classes


class Whole(Head):
    """In a head that is tied to more classes, the spare slots repeat classes and are not read."""

    def __init__(self, model: Method, support: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__(model, support, labels, classes)
        slots = model.dimensions.way if model.settings.tied_to_way else classes
        if slots > classes:
            held = torch.arange(slots, device=labels.device) % classes
            labels, images = (held[:, None] == labels).nonzero().unbind(1)
            support = support[images]
        self.task = model.adapt(support[None], labels[None], slots)

    def forward(self, queries: Tensor) -> Tensor:
        return widen(self.model.score(self.task, queries[None])[0, :, : self.classes])


class Shortlist(Head):
    """Each query is an episode of its own, among the classes whose means are nearest by cosine."""

    shortlist: int

    def __init__(self, model: Method, support: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__(model, support, labels, classes)
        self.shortlist = model.dimensions.way
        means = support.new_zeros(classes, *support.shape[1:])
        self.means = means.index_add_(0, labels, support)
        self.means /= labels.bincount().view(-1, *[1] * (support.ndim - 1))
        self.directions = functional.normalize(model.vectors(self.means))

    def forward(self, queries: Tensor) -> Tensor:
        model, cosines = self.model, widen(self.model.vectors(queries) @ self.directions.T)
        # In the classes' own order, so that the head is not told which was nearest.
        nearest = cosines.topk(self.shortlist).indices.sort().values
        slots = torch.arange(self.shortlist, device=nearest.device).expand_as(nearest)
        task = model.adapt(self.means[nearest], slots, self.shortlist)
        logits = widen(model.score(task, queries[:, None])[:, 0])
        return torch.full_like(cosines, -torch.inf).scatter(1, nearest, logits)

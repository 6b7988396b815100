"""A model's own head, for any number of classes and any number of images in each."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from fsl.data.episodes import ABSENT
from fsl.models.means import means_by_class
from fsl.models.methods.base import Method
from fsl.models.precision import widen

_IMAGES_AT_ONCE = 256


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
        slots = max(classes, model.fewest_classes)
        if slots > classes:
            held = torch.arange(slots, device=labels.device) % classes
            labels, images = (held[:, None] == labels).nonzero().unbind(1)
            support = support[images]
        if model.keeps_examples:
            rows, labels = _labelled(_rows_by_class(labels)[None])
            support, labels = support[rows[0]], labels[0]
        self.task = model.adapt(support[None], labels[None], slots)

    def forward(self, queries: Tensor) -> Tensor:
        return widen(self.model.score(self.task, queries[None])[0, :, : self.classes])


class Shortlist(Head):
    """Each query is an episode of its own, among the classes whose means are nearest by cosine."""

    shortlist: int

    def __init__(self, model: Method, support: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__(model, support, labels, classes)
        self.shortlist = model.dimensions.way
        vectors = torch.cat([model.vectors(part) for part in support.split(_IMAGES_AT_ONCE)])
        self.directions = functional.normalize(means_by_class(vectors, labels, classes))
        # The head is given a class as its mean. A mean of images would be a blur, so it gets those.
        is_whole = model.keeps_images or model.keeps_examples
        self.examples = support if is_whole else means_by_class(support, labels, classes)
        self.rows = _rows_by_class(labels if is_whole else labels.unique())

    def forward(self, queries: Tensor) -> Tensor:
        model, cosines = self.model, widen(self.model.vectors(queries) @ self.directions.T)
        # In the classes' own order, so that the head is not told which was nearest.
        nearest = cosines.topk(self.shortlist).indices.sort().values
        rows, labels = _labelled(self.rows[nearest])
        task = model.adapt(self.examples[rows], labels, self.shortlist)
        logits = widen(model.score(task, queries[:, None])[:, 0])
        return torch.full_like(cosines, -torch.inf).scatter(1, nearest, logits)


def _rows_by_class(labels: Tensor) -> Tensor:
    """[classes, M] indices of each class's examples, filled with -1."""
    groups = labels.argsort(stable=True).split(labels.bincount().tolist())
    return pad_sequence(list(groups), batch_first=True, padding_value=-1)


def _labelled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[B, N, M] such indices, as [B, N·M] with their labels."""
    slots = torch.arange(rows.shape[1], device=rows.device)
    return rows.flatten(1), torch.where(rows < 0, ABSENT, slots[:, None]).flatten(1)

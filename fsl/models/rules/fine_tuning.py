"""Rules that start a classifier at the class means, and take steps of Adam on it.

Their gradients are written out, so that a step keeps no graph and runs inside `no_grad`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fsl.models.means import class_means
from fsl.models.rules.base import Inductive, Rule, memberships, squared_distances

_LEAST_PROBABILITY = 1e-12
# A lone example is its class's centre at first, where only rounding gives a direction.
_LEAST_DISTANCE = 1e-3


@dataclass(frozen=True)
class Finetune(Inductive):
    """A cosine classifier, by the support's cross-entropy (Chen et al. 2019)."""

    steps: int = 100
    rate: float = 0.01
    scale: float = 10.0

    def weights(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        members = memberships(labels, way, support)

        def gradient(weights: Tensor) -> Tensor:
            return _through_cosines(weights, support, self.scale, lambda p: _of_labels(p, members))

        return _descend(class_means(support, labels, way), gradient, self.steps, self.rate)


@dataclass(frozen=True)
class Tim(Rule):
    """A cosine classifier that also maximises the information between the queries and their labels.

    By Boudiaf et al. (2020). With `alpha`, the entropies are Tsallis's, which ask less that the
    classes be equally common: alpha-TIM (Veilleux et al. 2021).
    """

    is_transductive = True

    steps: int = 50
    rate: float = 0.01
    label_weight: float = 0.1
    conditional_weight: float = 0.1
    alpha: float | None = None

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        images, members = torch.cat([support, queries], 1), memberships(labels, way, support)

        def of_logits(probabilities: Tensor) -> Tensor:
            labelled, others = probabilities.tensor_split([support.shape[1]], dim=2)
            slopes = self.conditional_weight * self._entropy_slopes(others)
            slopes -= self._entropy_slopes(others.mean(2, keepdim=True))
            of_support = self.label_weight * _of_labels(labelled, members)
            return torch.cat([of_support, _through_softmax(others, slopes)], 2)

        def gradient(weights: Tensor) -> Tensor:
            return _through_cosines(weights, images, self.scale, of_logits)

        weights = _descend(class_means(support, labels, way), gradient, self.steps, self.rate)
        return self.cosine_logits(weights, queries)

    def _entropy_slopes(self, probabilities: Tensor) -> Tensor:
        if self.alpha is None:
            return _shannon_slopes(probabilities)
        slopes: Tensor = self.alpha / (1 - self.alpha) * probabilities ** (self.alpha - 1)
        return slopes


@dataclass(frozen=True)
class TransductiveFinetuning(Rule):
    """Centres that also make each query's answer sure (Dhillon et al. 2020).

    As in easyfsl, only the classifier moves, and it reads Euclidean distances.
    """

    is_transductive = True

    steps: int = 25
    rate: float = 0.003

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        images, members = torch.cat([support, queries], 1), memberships(labels, way, support)

        def gradient(centres: Tensor) -> Tensor:
            distances = squared_distances(centres, images).sqrt_()
            probabilities = (-self.scale * distances).softmax(1)
            labelled, others = probabilities.tensor_split([support.shape[1]], dim=2)
            of_queries = _through_softmax(others, _shannon_slopes(others))
            pulls = torch.cat([_of_labels(labelled, members), of_queries], 2)
            pulls = (
                self.scale * pulls / distances.masked_fill_(distances < _LEAST_DISTANCE, torch.inf)
            )
            return pulls @ images - pulls.sum(2, keepdim=True) * centres

        centres = _descend(class_means(support, labels, way), gradient, self.steps, self.rate)
        return -self.scale * squared_distances(centres, queries).sqrt().mT


def _descend(
    start: Tensor, gradient: Callable[[Tensor], Tensor], steps: int, rate: float
) -> Tensor:
    """`rate` is the length of a step of Adam, which moves every dimension by about as much."""
    weights = start.detach().clone()
    optimizer = torch.optim.Adam([weights], rate / start.shape[-1] ** 0.5, fused=True)
    for _ in range(steps):
        weights.grad = gradient(weights).detach()
        optimizer.step()
    return weights.detach()


def _through_cosines(
    weights: Tensor, images: Tensor, scale: float, of_logits: Callable[[Tensor], Tensor]
) -> Tensor:
    """The weights' gradient. `of_logits` gives the [B, N, images] logits', from their softmax."""
    lengths = weights.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    directions = weights / lengths
    logits = scale * directions @ images.mT
    slopes = of_logits(logits.softmax(1))
    along = (slopes * logits).sum(2, keepdim=True) * directions
    gradient: Tensor = torch.baddbmm(along, slopes, images, beta=-1, alpha=scale) / lengths
    return gradient


def _of_labels(probabilities: Tensor, members: Tensor) -> Tensor:
    """The logits' gradient of the mean cross-entropy, over the images that have a label."""
    is_labelled = members.sum(1, keepdim=True)
    return (probabilities * is_labelled - members) / is_labelled.sum(2, keepdim=True)


def _through_softmax(probabilities: Tensor, slopes: Tensor) -> Tensor:
    """The logits' gradient of a mean over images, from its slopes in their probabilities."""
    centred = slopes - (probabilities * slopes).sum(1, keepdim=True)
    return probabilities * centred / probabilities.shape[2]


def _shannon_slopes(probabilities: Tensor) -> Tensor:
    """Up to a constant, which a softmax does not pass on."""
    return -(probabilities + _LEAST_PROBABILITY).log()

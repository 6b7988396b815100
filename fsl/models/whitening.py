"""Cosine prototypes after the variation within the support's classes has been damped.

With R the examples less their class's mean, and M the means, inner products are those of
(I + (RᵀR + βMᵀM) / λ)⁻¹: a ridge on the scatter of linear discriminant analysis, known as
within-class covariance normalisation (Hatch, Kajarekar and Stolcke 2006). Leaving an example out
changes RᵀR by rank one, so all the held-out cosines are in closed form.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.methods.base import means_by_class

# The means damp what all classes share. With one example a class there is nothing else to go by.
_WEIGHT_OF_A_MEAN, _MOST_MEANS_AT_FULL_WEIGHT = 0.1, 16
_TINY = 1e-12


class WhitenedCosines(nn.Module):
    """From [Q, D] vectors of length 1 to [Q, classes]."""

    directions: Tensor
    removed: Tensor

    def __init__(self, directions: Tensor, removed: Tensor) -> None:
        super().__init__()
        self.register_buffer("directions", directions)
        self.register_buffer("removed", removed)

    def forward(self, vectors: Tensor) -> Tensor:
        squared_length = 1 - (vectors @ self.removed.T).square().sum(1, keepdim=True)
        return vectors @ self.directions.T * squared_length.clamp(min=_TINY).rsqrt()


class Scatter:
    """Of [S, D] vectors of length 1. λ is a `ridge` times their variance."""

    def __init__(self, vectors: Tensor, labels: Tensor) -> None:
        self._vectors, self._labels, self._sizes = vectors, labels, labels.bincount()
        means = means_by_class(vectors, labels, len(self._sizes))
        weight = _WEIGHT_OF_A_MEAN * min(1, _MOST_MEANS_AT_FULL_WEIGHT / len(means))
        residuals = vectors - means[labels]
        self._energies, self._axes = _principal_axes(torch.cat([residuals, weight**0.5 * means]))
        self._means = means @ self._axes.T
        within = float(residuals.square().sum()) / max(1, len(labels) - len(means))
        true_square = float((means.square().sum(1) - within / self._sizes).mean())
        self._noise = within / max(true_square, 0.1 * within, _TINY)
        self._variance = max(float(vectors.var(0, correction=0).sum()), 1e-6)

    def cosines(self, ridge: float) -> WhitenedCosines:
        gains, means = self._whitened(ridge)
        directions = functional.normalize(means) * self._evening(self._sizes)[:, None]
        removed = (1 - gains.square()).sqrt()[:, None] * self._axes
        return WhitenedCosines(directions * gains @ self._axes, removed)

    def held_out(self, ridge: float, rows: Tensor) -> Tensor:
        """[rows, classes], each without itself in its class's mean or in R. None may be alone."""
        gains, means = self._whitened(ridge)
        labels = self._labels[rows]
        sizes, examples = self._sizes[labels, None], self._vectors[rows] @ self._axes.T * gains
        residuals = examples - means[labels]
        others = means[labels] - residuals / (sizes - 1)
        # Sherman and Morrison: u·v becomes u·v + boost (u·r)(v·r).
        share = sizes / (sizes - 1) / (ridge * self._variance)
        boost = share / (1 - share * _dot(residuals, residuals)).clamp(min=1e-6)
        along = _dot(examples, residuals)
        length = (_dot(examples, examples) + boost * along.square()).clamp(min=_TINY).sqrt()

        def cosines(products: Tensor, squares: Tensor, theirs: Tensor) -> Tensor:
            lengths = (squares + boost * theirs.square()).clamp(min=_TINY).sqrt()
            return (products + boost * along * theirs) / (length * lengths)

        every = cosines(examples @ means.T, means.square().sum(1), residuals @ means.T)
        own = cosines(_dot(examples, others), _dot(others, others), _dot(others, residuals))
        every *= self._evening(self._sizes)
        return every.scatter_(1, labels[:, None], own * self._evening(sizes - 1))

    def _whitened(self, ridge: float) -> tuple[Tensor, Tensor]:
        """The gain along each axis, and the means after it."""
        gains = (1 + self._energies / (ridge * self._variance)).rsqrt()
        return gains, self._means * gains

    def _evening(self, sizes: Tensor) -> Tensor:
        """A mean of few examples is lengthened by their noise, and would lose to one of many."""
        return ((1 + self._noise / sizes) / (1 + self._noise / self._sizes.max())).sqrt()


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of squares along each, and the axes as rows. They span `rows`."""
    if len(rows) > rows.shape[1]:
        energies, axes = torch.linalg.eigh((rows.T @ rows).double())
        return energies.clamp(min=0).to(rows.dtype), axes.T.to(rows.dtype)
    _, lengths, axes = torch.linalg.svd(rows, full_matrices=False)
    return lengths.square(), axes


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)

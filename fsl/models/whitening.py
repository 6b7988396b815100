"""Cosine prototypes after the variation within the support's classes has been damped.

With R the examples less their class's mean, and M the means, inner products are those of
(I + (RᵀR + βMᵀM) / λ)⁻¹: a ridge on the scatter of linear discriminant analysis, known as
within-class covariance normalisation (Hatch, Kajarekar and Stolcke 2006). Leaving an example out
changes RᵀR by rank one, so all the held-out cosines are in closed form.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.means import means_by_class

# The means damp what all classes share. With one example a class there is nothing else to go by.
_WEIGHT_OF_A_MEAN, _MOST_MEANS_AT_FULL_WEIGHT = 0.1, 16
# More would not change an estimate, and with these its cost is linear in the classes.
_MOST_HELD_OUT = 1000
_LEAST_COSINE, _TINY = 0.2, 1e-12

Ridges = tuple[float, ...]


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


class _LeftOut(NamedTuple):
    """Examples, whitened. By Sherman and Morrison, without one u·v is u·v + boost (u·r)(v·r)."""

    examples: Tensor
    residuals: Tensor
    others: Tensor
    """The mean of the rest of each one's class."""
    boost: Tensor

    def with_means(self, means: Tensor) -> Tensor:
        products, along = self.examples @ means.mT, self.residuals @ means.mT
        return self._cosines(products, _dot(means, means).mT, along)

    def with_own_mean(self) -> Tensor:
        return self._cosines(
            *(_dot(v, self.others) for v in (self.examples, self.others, self.residuals))
        )

    def _cosines(self, products: Tensor, squares: Tensor, along: Tensor) -> Tensor:
        own = _dot(self.examples, self.residuals)
        own_squares = _dot(self.examples, self.examples) + self.boost * own.square()
        both = own_squares * (squares + self.boost * along.square())
        return (products + self.boost * own * along) * both.clamp(min=_TINY**2).rsqrt()


class Scatter:
    """Of [S, D] vectors of length 1. λ is a `ridge` times their variance.

    Several ridges are worked out together, along a first axis.
    """

    def __init__(self, vectors: Tensor, labels: Tensor) -> None:
        self._vectors, self._labels, self._sizes = vectors, labels, labels.bincount()
        means = means_by_class(vectors, labels, len(self._sizes))
        weight = _WEIGHT_OF_A_MEAN * min(1, _MOST_MEANS_AT_FULL_WEIGHT / len(means))
        residuals = vectors - means[labels]
        self._energies, self._axes = _principal_axes(torch.cat([residuals, weight**0.5 * means]))
        self._means = means @ self._axes.T
        self._variance = max(float(vectors.var(0, correction=0).sum()), 1e-6)
        self._sample, self._noises = sample_of(spare_rows(labels)), dict[float, Tensor]()

    def cosines(self, ridge: float) -> WhitenedCosines:
        gains = self._gains((ridge,))[0]
        directions = functional.normalize(self._means * gains)
        directions *= self._evening(self._noise((ridge,))[0], self._sizes[:, None])
        removed = (1 - gains.square()).sqrt().T * self._axes
        return WhitenedCosines(directions * gains @ self._axes, removed)

    def held_out(self, ridge: float, rows: Tensor) -> Tensor:
        """[rows, classes], each without itself in its class's mean or in R. None may be alone."""
        return self.held_out_by_ridge((ridge,), rows)[0]

    def held_out_by_ridge(self, ridges: Ridges, rows: Tensor) -> Tensor:
        left_out, means = self._left_out(ridges, rows), self._means * self._gains(ridges)
        labels, noise = self._labels[rows, None], self._noise(ridges)
        every = left_out.with_means(means) * self._evening(noise, self._sizes)
        own = left_out.with_own_mean() * self._evening(noise, self._sizes[labels] - 1)
        return every.scatter_(2, labels.expand_as(own), own)

    def _strengths(self, ridges: Ridges) -> Tensor:
        """[ridges, 1, 1] of λ."""
        return self._means.new_tensor(ridges).view(-1, 1, 1) * self._variance

    def _gains(self, ridges: Ridges) -> Tensor:
        """Along each axis."""
        return (1 + self._energies / self._strengths(ridges)).rsqrt()

    def _left_out(self, ridges: Ridges, rows: Tensor) -> _LeftOut:
        gains, labels = self._gains(ridges), self._labels[rows]
        sizes, examples = self._sizes[labels, None], self._vectors[rows] @ self._axes.T * gains
        residuals = examples - self._means[labels] * gains
        share = sizes / (sizes - 1) / self._strengths(ridges)
        boost = share / (1 - share * _dot(residuals, residuals)).clamp(min=1e-6)
        return _LeftOut(examples, residuals, examples - residuals * sizes / (sizes - 1), boost)

    def _noise(self, ridges: Ridges) -> Tensor:
        if new := tuple(ridge for ridge in ridges if ridge not in self._noises):
            self._noises.update(zip(new, self._estimate_noise(new), strict=True))
        return torch.stack([self._noises[ridge] for ridge in ridges])

    def _estimate_noise(self, ridges: Ridges) -> Tensor:
        """v: a new example's squared distance from its true mean, over that mean's squared length.

        Its cosine with a mean of n others is about ((1 + v)(1 + v/n))^-½, which is solved for v.
        """
        if not len(rows := self._sample):
            return self._means.new_zeros(len(ridges), 1, 1)
        cosines = self._left_out(ridges, rows).with_own_mean()
        cosine = cosines.mean(1, keepdim=True).clamp(_LEAST_COSINE, 1).double()
        share = float((1 / (self._sizes[self._labels[rows]] - 1)).mean())
        root = torch.sqrt((1 - share) ** 2 + 4 * share / cosine.square())
        return ((root - 1 - share) / (2 * share)).to(cosines.dtype)

    def _evening(self, noise: Tensor, sizes: Tensor) -> Tensor:
        """A mean of few examples is lengthened by their noise, and would lose to one of many."""
        return ((1 + noise / sizes) / (1 + noise / self._sizes.max())).sqrt()


def spare_rows(labels: Tensor) -> Tensor:
    """Of the examples that are not alone in their class."""
    return (labels.bincount()[labels] > 1).nonzero()[:, 0]


def sample_of(rows: Tensor) -> Tensor:
    return rows[:: max(1, math.ceil(len(rows) / _MOST_HELD_OUT))]


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of squares along each, and the axes as rows. They span `rows`."""
    if len(rows) > rows.shape[1]:
        energies, axes = torch.linalg.eigh((rows.T @ rows).double())
        return energies.clamp(min=0).to(rows.dtype), axes.T.to(rows.dtype)
    _, lengths, axes = torch.linalg.svd(rows, full_matrices=False)
    return lengths.square(), axes


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)

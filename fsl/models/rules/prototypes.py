"""Rules that keep class means, and move them towards the queries without gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fsl.models.means import class_means
from fsl.models.rules.base import Inductive, Rule, memberships, squared_distances, unit

_MOST_SINKHORN_ROUNDS, _ROUNDS_BETWEEN_LOOKS, _SINKHORN_TOLERANCE = 1000, 10, 1e-4


class SimpleShot(Inductive):
    """The nearest class mean by cosine, on centred vectors of length 1 (Wang et al. 2019)."""

    def weights(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        return class_means(support, labels, way)


class BdCspn(Rule):
    """Each query joins the mean of its nearest class (Liu, Song and Qin 2020)."""

    is_transductive = True

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        return self.cosine_logits(_rectified(support, labels, way, queries), queries)


@dataclass(frozen=True)
class LaplacianShot(Rule):
    """BD-CSPN's means, and a pull towards the answers of nearby queries (Ziko et al. 2020)."""

    is_transductive = True

    steps: int = 20
    neighbours: int = 2
    weight: float = 0.7

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        own = -squared_distances(_rectified(support, labels, way, queries), queries)
        between = queries @ queries.mT
        between.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
        nearest = between.topk(min(self.neighbours, queries.shape[1] - 1), sorted=False).indices
        pulls, logits = torch.zeros_like(between).scatter_(2, nearest, self.weight).mT, own
        for _ in range(self.steps):
            logits = torch.baddbmm(own, logits.softmax(1), pulls)
        return logits.mT


@dataclass(frozen=True)
class PtMap(Rule):
    """Means that follow the optimal transport of the queries to equal classes (Hu et al. 2021)."""

    is_transductive = True

    steps: int = 10
    rate: float = 0.2

    def transformed(self, vectors: Tensor) -> Tensor:
        """The paper's power transform. The sign is for backbones that end without a ReLU."""
        return unit(vectors.abs().sqrt().copysign(vectors))

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        members, means = memberships(labels, way, support), class_means(support, labels, way)
        sums, counts = members @ support, members.sum(2, keepdim=True)
        gains = torch.ones_like(counts)
        for step in range(self.steps + 1):
            plan, gains = _balanced(-self.scale * squared_distances(means, queries), gains)
            if step < self.steps:
                targets = torch.baddbmm(sums, plan, queries) / (counts + plan.sum(2, keepdim=True))
                means = means.lerp(targets, self.rate)
        return plan.log().mT


def _rectified(support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
    """Class means over the support and the queries, each weighted by how near it lies."""
    shift = support.mean(1, keepdim=True) - queries.mean(1, keepdim=True)
    directions = unit(class_means(support, labels, way))
    # The shifted queries are never built: products with them are those of the queries, and more.
    probes = torch.cat([directions, shift], 1)
    plain, offsets = probes @ queries.mT, probes @ shift.mT
    cosines = (plain + offsets)[:, :way] * (1 + 2 * plain[:, way:] + offsets[:, way:]).rsqrt()
    of_queries = memberships(cosines.max(1).indices, way, support) * cosines.exp()
    of_support = memberships(labels, way, support) * (directions @ support.mT).exp()
    joined = of_queries.sum(2, keepdim=True)
    sums = torch.baddbmm(of_support @ support + joined * shift, of_queries, queries)
    return sums / (joined + of_support.sum(2, keepdim=True))


def _balanced(logits: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """Sinkhorn's scaling of [B, N, Q], until each query has 1 and each class an equal share.

    It starts from the classes' [B, N, 1] gains, and returns the new ones too.
    """
    kernel, share = logits.softmax(1), logits.shape[2] / logits.shape[1]
    for _ in range(_MOST_SINKHORN_ROUNDS // _ROUNDS_BETWEEN_LOOKS):
        for _ in range(_ROUNDS_BETWEEN_LOOKS):
            plan = kernel * gains
            plan /= plan.sum(1, keepdim=True)
            corrections = share / (plan.sum(2, keepdim=True) + 1e-10)
            gains = gains * corrections
        if (corrections - 1).abs().max() < _SINKHORN_TOLERANCE:
            break
    return plan, gains

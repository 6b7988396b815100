"""What the rules share. B episodes, N classes, S support images, Q queries, D dimensions."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from fsl.models.means import members_by_class


class Rule(ABC):
    """A classifier of embeddings that needs no training. All B episodes are solved at once."""

    is_transductive: ClassVar[bool] = False
    """Whether a query's scores depend on the other queries."""

    scale: float = 10.0
    """From cosines, or distances, to logits."""

    def transformed(self, vectors: Tensor) -> Tensor:
        return vectors

    def prepared(self, vectors: Tensor, centre: Tensor) -> Tensor:
        """What it reads, of length 1. `centre` is a mean of transformed vectors."""
        return unit(self.transformed(vectors) - centre)

    def cosine_logits(self, weights: Tensor, queries: Tensor) -> Tensor:
        return (self.scale * unit(weights) @ queries.mT).mT

    @abstractmethod
    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        """[B, Q, N] logits, for prepared [B, S, D] support and [B, Q, D] queries."""


class Inductive(Rule):
    """A cosine classifier that depends only on the support."""

    @abstractmethod
    def weights(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        """[B, N, D]."""

    def __call__(self, support: Tensor, labels: Tensor, way: int, queries: Tensor) -> Tensor:
        return self.cosine_logits(self.weights(support, labels, way), queries)


def unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)


def memberships(labels: Tensor, way: int, like: Tensor) -> Tensor:
    """[B, N, S], 1 where an image is of a class.

    Classes come before images in the rules: a softmax over a short last axis is slow on a CPU.
    """
    return members_by_class(labels, way).to(like.dtype)


def squared_distances(centres: Tensor, vectors: Tensor) -> Tensor:
    """[B, N, Q], for vectors of length 1."""
    squares = 1 + centres.square().sum(-1, keepdim=True)
    return torch.baddbmm(squares, centres, vectors.mT, alpha=-2).clamp_(min=0)

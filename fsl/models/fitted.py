"""A head that is fitted to one support, with every choice made by leaving examples out."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fsl.errors import UsageError, suggest
from fsl.models.rules import RULES
from fsl.models.whitening import Scatter, WhitenedCosines, sample_of, spare_rows

HEADS = ("whitened", "cosine", "own", *RULES)

_RIDGES = {"whitened": (0.3, 0.03, 0.1, 1, 3, 10, 100), "cosine": (math.inf,)}
_SCALES = torch.logspace(0.3, 2.7, 49)
# The prior, which decides alone if no example can be left out. A cost is in nats.
_USUAL_RIDGE, _USUAL_SCALE, _COST_OF_A_LATER_READING = 0.3, 24.0, 2.0
_MOST_RIVALS, _DOUBT = 32, 0.5
_COSINES_AT_ONCE = 4_000_000
# On an episode's few examples, calling an operation costs more than computing it for every ridge.
_VALUES_IN_THE_CACHE = 100_000


class Fit(NamedTuple):
    reading: int
    scatter: Scatter
    ridge: float
    scale: float
    """From cosines to logits."""
    members: Tensor
    """Of held-out examples, the cosine with the nearest class."""

    def cosines(self) -> WhitenedCosines:
        return self.scatter.cosines(self.ridge)

    def held_out(self, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the examples that are not alone in their class: their rows and logits."""
        at_once = max(1, _COSINES_AT_ONCE // int(labels.max() + 1))
        for rows in spare_rows(labels).split(at_once):
            yield rows, self.scale * self.scatter.held_out(self.ridge, rows)


def fit_head(name: str, readings: Sequence[Tensor], labels: Tensor) -> Fit:
    """A reading is the examples as [S, D] vectors of length 1. The first is the usual one."""
    rows, ridges, candidates = sample_of(spare_rows(labels)), _RIDGES[name], []
    if not len(rows):
        return Fit(0, Scatter(readings[0], labels), ridges[0], _USUAL_SCALE, readings[0][:0, 0])
    at_once = max(1, _VALUES_IN_THE_CACHE // len(labels) ** 2)
    for reading, vectors in enumerate(readings if name == "whitened" else readings[:1]):
        scatter = Scatter(vectors, labels)
        for some in itertools.batched(ridges, at_once):
            cosines = scatter.held_out_by_ridge(some, rows)
            losses, scales = _best_scales(cosines, labels[rows])
            for ridge, loss, scale, own in zip(some, losses, scales, cosines.amax(2), strict=True):
                loss += _COST_OF_A_LATER_READING * reading + math.log(ridge / _USUAL_RIDGE) ** 2 / 8
                candidates.append((loss, Fit(reading, scatter, ridge, scale, own)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def head_named(name: str | None) -> str | None:
    if name is not None and name not in HEADS:
        raise UsageError(f"There is no head {name}. {suggest(name, HEADS)}")
    return name


def _best_scales(cosines: Tensor, labels: Tensor) -> tuple[list[float], list[float]]:
    """For each ridge: the least cross-entropy, summed and with the prior, and its scale."""
    scales, places = _SCALES.to(cosines), labels[:, None].expand(len(cosines), -1, 1)
    own, others = cosines.gather(2, places), cosines.scatter(2, places, -torch.inf)
    rivals = others.topk(min(_MOST_RIVALS, others.shape[2] - 1)).values
    margins = torch.cat([own, rivals], dim=2) - own
    losses = (scales[:, None, None] * margins[:, None]).logsumexp(3).sum(2)
    least, best = (losses + (scales / _USUAL_SCALE).log().square() / 2).min(1)
    return least.tolist(), scales[best].tolist()


class Familiarity(nn.Module):
    """From [Q] cosines to the share of members whose own is lower. NaN if none was held out."""

    knots: Tensor
    _MOST_KNOTS = 199

    def __init__(self, members: Tensor) -> None:
        super().__init__()
        knots = members.new_full((2,), torch.nan)
        if len(members):
            count = min(len(members), self._MOST_KNOTS)
            shares = torch.arange(1, count + 1, device=members.device) / (count + 1)
            # The i-th lowest of n has i / (n + 1) of all members below it, on average.
            ranks = (shares * (len(members) + 1) - 1) / (len(members) - 1)
            # A handful of members may lie close together by chance.
            spread = members.std() + _DOUBT / len(members)
            inner = members.quantile(ranks.clamp(0, 1))
            knots = torch.cat([inner[:1] - spread, inner, inner[-1:] + spread])
        self.register_buffer("knots", knots)

    def forward(self, cosines: Tensor) -> Tensor:
        starts, widths = self.knots[:-1], (self.knots[1:] - self.knots[:-1]).clamp(min=1e-6)
        return ((cosines[:, None] - starts) / widths).clamp(0, 1).mean(1)

"""The cross attention network (Hou et al. 2019).

For each pair of a prototype and a query, each side attends to those of its positions that resemble
the other. The paper builds R, the cosines of all pairs of positions, but only ever sums it against
a vector, and Σ_j R_ij·w_j = p̂_i·Σ_j w_j·ĝ_j. So R is never built, nor any map for each pair.

In einsum's letters, b is the episode, a and o one side's images and the other's, i and j their
positions, and c the channel.
"""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.methods.base import Dimensions
from fsl.models.methods.prototypes import PrototypeMethod, PrototypeSettings
from fsl.models.modulation import LastAxisNorm


class CanSettings(PrototypeSettings):
    method: Literal["can"] = "can"
    scale: PositiveFloat = 7.0
    temperature: PositiveFloat = 0.025
    attention_weight: PositiveFloat = 1.0
    """What the attention shares out among positions that weigh 1 each."""
    dense_loss: bool = True
    """Whether training classifies each position of a query, and not the query as it is scored."""


class Can(PrototypeMethod):
    settings: CanSettings

    def __init__(self, settings: CanSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        _, rows, columns = self.map_shape
        self.fusion = nn.Sequential(
            nn.Linear(rows * columns, rows),
            LastAxisNorm(rows),
            nn.ReLU(),
            nn.Linear(rows, rows * columns),
        )

    def compare(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        attended, _, query_attention = self._attend(prototypes, queries)
        return self._logits(attended, queries, query_attention)

    def compare_in_training(self, prototypes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        attended, unit_queries, query_attention = self._attend(prototypes, queries)
        if not self.settings.dense_loss:
            return self._logits(attended, queries, query_attention), query_attention
        # A position's attention only scales it, which a cosine does not see.
        return self.settings.scale * attended @ unit_queries.mT, query_attention

    def _logits(self, attended: Tensor, queries: Tensor, query_attention: Tensor) -> Tensor:
        pooled = functional.normalize(query_attention @ queries.flatten(2, 3), dim=-1)
        return self.settings.scale * (attended * pooled).sum(-1)

    def _attend(self, prototypes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Pooled unit prototypes, [B, Q, N, C]; unit query positions; and attention on those."""
        prototypes = prototypes.flatten(2, 3)
        unit_prototypes = functional.normalize(prototypes, dim=-1)
        unit_queries = functional.normalize(queries.flatten(2, 3), dim=-1)
        pooled = self._attention(unit_prototypes, unit_queries) @ prototypes
        attended = functional.normalize(pooled, dim=-1).transpose(1, 2)
        return attended, unit_queries, self._attention(unit_queries, unit_prototypes)

    def _attention(self, side: Tensor, other: Tensor) -> Tensor:
        """[B, A, O, I], on the unit positions of [B, A, I, C] when beside [B, O, J, C]."""
        weights = self.fusion(torch.einsum("bac,bojc->boaj", side.mean(2), other))
        kernels = weights @ other / (other.shape[2] * self.settings.temperature)
        shares = torch.einsum("boac,baic->baoi", kernels, side).softmax(-1)
        weight, count = self.settings.attention_weight, side.shape[2]
        # The sum is the same at any weight, as the global loss sees it.
        return (1 + weight * shares) * ((count + 1) / (count + weight))

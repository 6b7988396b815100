"""Answers from embeddings in bfloat16, and from float32 where the rounding could change a label."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

IMAGES_TO_MEASURE = 16
_SAFETY = 2.0


@dataclass
class CloseCalls:
    """It learns the rounding's size from the first images, and from each that it scores again."""

    unmeasured: int = IMAGES_TO_MEASURE
    error: float = 0.0
    """The most that the rounding has moved one logit against another."""

    def settle(
        self,
        logits: Tensor,
        familiarities: Tensor,
        exactly: Callable[[list[int]], tuple[Tensor, Tensor]],
    ) -> None:
        """Replaces the doubtful rows of both by what `exactly` gives for them."""
        places = torch.arange(len(logits), device=logits.device)
        best, second = logits.topk(2).values.unbind(1)
        is_first, is_exact = places < self.unmeasured, torch.zeros_like(places, dtype=torch.bool)
        self.unmeasured = max(0, self.unmeasured - len(logits))
        # Negated, so that NaN is doubtful too.
        while rows := places[
            (is_first | ~(best - second > _SAFETY * self.error)) & ~is_exact
        ].tolist():
            rounded = logits[rows]
            logits[rows], familiarities[rows] = exactly(rows)
            changes, is_exact[rows] = (logits[rows] - rounded).nan_to_num(0), True
            self.error = max(self.error, float((changes.amax(1) - changes.amin(1)).max()))

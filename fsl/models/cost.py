"""What a model costs to train, counted and not timed."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from fsl.models.methods import build
from fsl.models.methods.base import Dimensions, MethodSettings

# A backward pass computes two gradients for each product of the forward pass.
_PASSES = 3


@torch.no_grad()
def training_cost(
    settings: MethodSettings, size: Dimensions, side: int, is_frozen: bool
) -> tuple[int, int]:
    """The backbone's operations for an image of that side, and the weights that are trained."""
    model = build(settings, size).eval()
    weights = sum(p.numel() for p in model.parameters())
    if is_frozen:
        return 0, weights - sum(p.numel() for p in model.backbone.parameters())
    with FlopCounterMode(display=False) as counter:
        model.backbone(torch.zeros(1, 3, side, side))
    return _PASSES * counter.get_total_flops(), weights

"""Where the heads leave bfloat16."""

import torch
from torch import Tensor


def full_precision(like: Tensor) -> torch.autocast:
    """bfloat16 has three digits: too few to rank similarities that are close."""
    return torch.autocast(like.device.type, enabled=False)


def widen(values: Tensor) -> Tensor:
    """At least float32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))

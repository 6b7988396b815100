"""Muon (Jordan et al. 2024): SGD in which a convolution's update has all singular values near 1.

torch's own takes only matrices, and no other parameters beside them.
"""

from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.SGD):
    """Nesterov SGD, except in the groups that are marked `orthogonal`."""

    def __init__(self, groups: list[dict[str, Any]], momentum: float, dtype: torch.dtype) -> None:
        # Their momentum comes before the orthogonalisation, so SGD's own is off.
        own = {"momentum": 0.0, "nesterov": False}
        groups = [group | own if group["orthogonal"] else group for group in groups]
        super().__init__(groups, momentum=momentum, nesterov=True, fused=True)
        self._momentum, self._dtype = momentum, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group["orthogonal"] else ():
                state = self.state[weight]
                if "velocity" not in state:
                    state["velocity"] = torch.zeros_like(weight)
                velocity = state["velocity"].mul_(self._momentum).add_(weight.grad)
                update = weight.grad.add(velocity, alpha=self._momentum).flatten(1)
                weight.grad.copy_(orthogonalised(update.to(self._dtype)).view(weight.shape))
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix

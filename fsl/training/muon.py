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
        for group in (group for group in self.param_groups if group["orthogonal"]):
            weights = group["params"]
            for weight in weights:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocities = [self.state[weight]["velocity"] for weight in weights]
            gradients = [weight.grad for weight in weights]
            torch._foreach_mul_(velocities, self._momentum)
            torch._foreach_add_(velocities, gradients)
            torch._foreach_add_(gradients, velocities, alpha=self._momentum)
            for gradient in gradients:
                update = orthogonalised(gradient.flatten(1).to(self._dtype))
                gradient.copy_(update.view(gradient.shape))
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    # Three kernels a round: on a GPU these products are so small that their number is their cost.
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(polynomial, matrix, beta=linear)
    return matrix

"""Optimal transport for many small problems at once (Xie et al. 2020, proximal-point Sinkhorn).

Each step is a Sinkhorn iteration that starts from the plan so far, so the plan tends to the exact
one and not to a blurred one.
"""

import torch
from torch import Tensor

_STEPS, _PROXIMITY = 40, 0.15
# Unused routes shrink towards denormal numbers, on which many CPUs are very slow.
_SMALLEST_FLOW = 1e-20
# On a CPU, few enough to stay in the cache through all the steps.
_CPU_VALUES = 250_000


@torch.no_grad()
def transport(costs: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
    """The cheapest [..., I, J] flows, given [..., I] and [..., J] weights that each sum to 1."""
    rows, columns = costs.shape[-2:]
    problems = costs.reshape(-1, rows, columns), supply.flatten(0, -2), demand.flatten(0, -2)
    size = max(1, _CPU_VALUES // (rows * columns)) if costs.is_cpu else len(problems[0])
    blocks = zip(*(part.split(size) for part in problems), strict=True)
    return torch.cat([_solve(*block) for block in blocks]).view(costs.shape)


def _solve(costs: Tensor, supply: Tensor, demand: Tensor) -> Tensor:
    # With the problems on the last axis every operation runs along it, twice as fast as the
    # products of tiny matrices would.
    costs, supply, demand = (part.movedim(0, -1).contiguous() for part in (costs, supply, demand))
    kernel = (costs / -_PROXIMITY).exp_()
    flows, scratch, column_gains = torch.ones_like(kernel), torch.empty_like(kernel), demand
    for _ in range(_STEPS):
        flows *= kernel
        flows *= (supply / torch.mul(flows, column_gains, out=scratch).sum(1))[:, None]
        column_gains = demand / flows.sum(0)
        flows.mul_(column_gains).clamp_(min=_SMALLEST_FLOW)
    return flows.movedim(-1, 0)

"""DeepEMD's head as it is written: expanded tensors, and an exact solver for each pair in turn.

Nodes are [images, C, positions], of one episode.
"""

import ot
import torch
from torch.nn import functional


def _weights(side, other):
    """[A, O, positions]."""
    side = side[:, None].repeat(1, len(other), 1, 1)
    means = other.mean(2, keepdim=True)[None].repeat(len(side), 1, 1, side.shape[3])
    weights = (side * means).sum(2).relu() + 1e-3
    return weights.detach().double() / weights.detach().double().sum(2, keepdim=True)


def score(prototypes, queries, solve=ot.emd):
    supply, demand = _weights(queries, prototypes), _weights(prototypes, queries)
    prototypes, queries = (nodes - nodes.mean(1, keepdim=True) for nodes in (prototypes, queries))
    positions = queries.shape[2]
    left = queries.mT[:, None, :, None].repeat(1, len(prototypes), 1, positions, 1)
    right = prototypes.mT[None, :, None].repeat(len(queries), 1, positions, 1, 1)
    cosines = functional.cosine_similarity(left, right, dim=4)
    flows = torch.zeros_like(cosines)
    for q in range(len(queries)):
        for n in range(len(prototypes)):
            costs = 1 - cosines[q, n].detach().double()
            flow = solve(supply[q, n].numpy(), demand[n, q].numpy(), costs.numpy())
            flows[q, n] = torch.as_tensor(flow)
    return 12.5 * (cosines * flows).sum((2, 3))

"""Equations 5 to 12 and Algorithm 1 of the forget-update paper, at every step of every sequence."""

import math

import torch
from torch.nn import functional


def causal(sequence, weight, bias, dilation):
    """[..., features, time], convolved with a kernel of two and zeros on the left."""
    padded = functional.pad(sequence, (dilation, 0))
    return functional.conv1d(padded, weight, bias, dilation=dilation)


def block(module, sequence, dilation):
    # The three convolutions' own kernels, as [outputs, inputs, 2].
    kernels = module.taps.weight.unflatten(1, (2, -1)).transpose(1, 2).split(module.sizes)
    biases = module.taps.bias.split(module.sizes)
    results = [causal(sequence, *own, dilation) for own in zip(kernels, biases, strict=True)]
    if len(results) == 1:
        # The TCN's residual block.
        spare = results[0].shape[-2] - sequence.shape[-2]
        return results[0].relu() + functional.pad(sequence, (0, 0, 0, spare))
    forget = torch.sigmoid(results[0]) if len(results) == 3 else 1
    update = torch.tanh(results[-2]) * torch.sigmoid(results[-1])
    return torch.cat([forget * sequence, update], dim=-2)


def logits(model, support, labels, query):
    """For [S, channels, d] support vectors and [..., channels, d] queries."""
    means = [support[labels == label].mean(0) for label in range(model.dimensions.way)]
    sequence = torch.cat([*(mean.expand_as(query) for mean in means), query], dim=-1).mT
    depth = math.ceil(math.log2(sequence.shape[-1]))
    blocks = iter(model.blocks)
    for _ in range(2):
        for level in range(depth):
            sequence = block(next(blocks), sequence, 2**level)
    return model.predictor(sequence[..., -1])

"""Conv-4's first convolution, batch norm, pooling and ReLU in training, with no full-size map.

That map is three quarters of all activations, and a CPU spends longer carrying it to and from
memory than computing it. A convolution is linear, so the batch's statistics follow from those of
the input's patches, and fold into the weights. What is left is the largest of four products, which
is taken a few images at a time, in the cache.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.backbones.layers import Moments, NormalisedConvolution, gain_and_shift
from fsl.models.precision import full_precision

_WINDOWS_PER_THREAD = 2048


def pays(layer: NormalisedConvolution, images: Tensor) -> bool:
    """Of an odd side, batch norm counts a row that lies in no window of the pooling."""
    is_even = not any(side % 2 for side in images.shape[2:])
    return layer.training and images.is_cpu and not images.requires_grad and is_even


def activations(layer: NormalisedConvolution, images: Tensor) -> Tensor:
    """`relu(max_pool2d(layer(images), 2))`, for a 3×3 kernel."""
    norm, (padding, _) = layer.norm, cast(tuple[int, int], layer.conv.padding)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else images.dtype
    with full_precision(images):
        # A 2×2 window of the pooling reads 4×4 pixels: [4, 4, 3, images, h, w].
        padded = functional.pad(images, [padding] * 4).contiguous()
        windows = padded.unfold(2, 4, 2).unfold(3, 4, 2).permute(4, 5, 1, 0, 2, 3)
        count, height, width = windows.shape[3:]
        size = max(1, torch.get_num_threads() * _WINDOWS_PER_THREAD // (height * width))
        chunks = [part.reshape(*part.shape[:3], -1) for part in windows.split(size, dim=3)]
        kernels = layer.conv.weight.permute(0, 2, 3, 1).flatten(1)
        variance, mean = moments_after(kernels, _patch_moments(chunks))
        _update_running_statistics(norm, variance, mean, 4 * count * height * width)
        gain, shift = gain_and_shift(norm.weight, norm.bias, (variance, mean), norm.eps)
        maps: Tensor = _LargestProduct.apply(
            (kernels.T * gain).to(dtype),
            shift.to(dtype),
            [chunk.to(dtype) for chunk in chunks],
            (count, len(gain), height, width),
        )
    return maps


def moments_after(kernels: Tensor, patches: Moments) -> Moments:
    """Of the products of [outputs, K] kernels with patches of K values."""
    covariance, mean = patches
    with full_precision(kernels):
        return (kernels @ covariance * kernels).sum(1).clamp(min=0), kernels @ mean


def _patches(windows: Tensor) -> Tensor:
    """[4, 4, C, n] windows to [9·C, 4·n], the 3×3 patches at their four places."""
    places = windows.unfold(0, 3, 1).unfold(1, 3, 1).permute(4, 5, 2, 0, 1, 3)
    return places.reshape(-1, 4 * windows.shape[-1])


def _patch_moments(chunks: list[Tensor]) -> Moments:
    """From the windows' own, as those have under half as many values as their patches."""
    tables = [chunk.flatten(0, 2) for chunk in chunks]
    count = sum(table.shape[1] for table in tables)
    means = torch.stack([table.sum(1) for table in tables]).sum(0) / count
    centred = (table - means[:, None] for table in tables)
    covariance = torch.stack([table @ table.T for table in centred]).sum(0) / count
    rows = _patches(torch.arange(len(means)).view(4, 4, -1, 1)).T
    within = covariance[rows[:, :, None], rows[:, None]].mean(0)
    return within + means[rows].T.cov(correction=0), means[rows].mean(0)


@torch.no_grad()
def _update_running_statistics(
    norm: nn.BatchNorm2d, variance: Tensor, mean: Tensor, count: int
) -> None:
    assert norm.running_mean is not None and norm.running_var is not None
    assert norm.num_batches_tracked is not None and norm.momentum is not None
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
    norm.num_batches_tracked += 1


def _rows(maps: Tensor, chunks: Sequence[Tensor]) -> list[Tensor]:
    """[n, C] for each chunk. They are views if the maps are in channels-last order."""
    return list(maps.permute(0, 2, 3, 1).flatten(0, 2).split([c.shape[-1] for c in chunks]))


class _LargestProduct(torch.autograd.Function):
    """A knockout among a window's four products and zero, whose winners the backward pass reads.

    They pass as floats and are kept as bytes, since torch vectorises little on booleans.
    """

    @staticmethod
    def forward(
        context: Any, kernels: Tensor, bias: Tensor, chunks: list[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        maps, kept = torch.empty(shape, dtype=bias.dtype, memory_format=torch.channels_last), []
        for chunk, result in zip(chunks, _rows(maps, chunks), strict=True):
            upper, lower = (_patches(chunk).T @ kernels).view(2, 2, *result.shape)
            winners = result.new_empty(3, *result.shape)
            torch.ge(upper, lower, out=winners[:2])
            left, right = torch.maximum(upper, lower, out=upper)
            torch.ge(left, right, out=winners[2])
            torch.maximum(left, right, out=result).add_(bias).relu_()
            kept += [chunk, winners.bool().view(torch.uint8)]
        context.save_for_backward(maps, *kept)
        return maps

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, Tensor, None, None]:
        maps, *kept = context.saved_tensors
        chunks, for_kernels, for_bias = kept[::2], [], []
        for chunk, winners, result, part in zip(
            chunks, kept[1::2], _rows(maps, chunks), _rows(outer, chunks), strict=True
        ):
            winners, (upper, lower) = winners.to(part.dtype), _patches(chunk).chunk(2, dim=1)
            passed = torch.ops.aten.threshold_backward(part, result, 0)
            by_side = torch.cat([left := passed * winners[2], passed - left])
            of_upper = by_side * winners[:2].flatten(0, 1)
            for_kernels += [upper @ of_upper, lower @ (by_side - of_upper)]
            for_bias.append(passed.sum(0))
        return torch.stack(for_kernels).sum(0), torch.stack(for_bias).sum(0), None, None

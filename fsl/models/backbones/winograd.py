"""3×3 convolution with a quarter of the multiplications: Winograd's F(4×4, 3×3) (Lavin, Gray 2016).

In float32 a CPU spends most of a step on convolutions that already run at its peak rate, and torch
has only the direct algorithm there. Each 6×6 tile of the input and each kernel is transformed,
their 36 places are multiplied as matrices over the channels, and the products give 4×4 outputs.
"""

import functools
import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_TILE, _STEP = 6, 4
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))

# Enough rows for efficient products, and few enough that a chunk's tiles stay in the cache.
_TILES_PER_CHUNK = 256

# Where it is measured to be the faster one, over a forward and a backward pass.
_FEWEST_CHANNELS, _INSTRUCTIONS = 64, "AVX2"


def pays(conv: nn.Conv2d, maps: Tensor) -> bool:
    return (
        (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
        and min(conv.in_channels, conv.out_channels) >= _FEWEST_CHANNELS
        and (maps.device.type, maps.dtype) == ("cpu", torch.float32)
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.cpu.get_cpu_capability() == _INSTRUCTIONS
    )


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(maps, weight, padding=1)`, in channels-last order."""
    kernels = _both_ways(_KERNEL, weight.dtype) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    kernels = kernels.view(_TILE**2, weight.shape[1], weight.shape[0])
    result: Tensor = _Convolution.apply(maps, kernels)
    return result


@functools.cache
def _both_ways(rows: tuple[tuple[float, ...], ...], dtype: torch.dtype) -> Tensor:
    """The transform of a flattened tile's rows and columns, as one matrix."""
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).to(dtype)


def _chunks(maps: Tensor) -> tuple[Tensor, ...]:
    """[n, H, W, C] views."""
    tiles = math.ceil(maps.shape[2] / _STEP) * math.ceil(maps.shape[3] / _STEP)
    return torch.split(maps.permute(0, 2, 3, 1), max(1, _TILES_PER_CHUNK // tiles))


def _tiles(padded: Tensor, side: int) -> Tensor:
    """A [side, side, n, rows, columns, C] view."""
    return padded.unfold(1, side, _STEP).unfold(2, side, _STEP).permute(4, 5, 0, 1, 2, 3)


def _to_tiles(chunk: Tensor, matrix: Tensor, margin: int) -> Tensor:
    """[36, tiles, C], from tiles that reach `margin` beyond their 4×4 outputs."""
    below, right = (margin + -size % _STEP for size in chunk.shape[1:3])
    padded = functional.pad(chunk, (0, 0, margin, right, margin, below))
    tiles = _tiles(padded, _STEP + 2 * margin).reshape(matrix.shape[1], -1)
    return (matrix @ tiles).view(len(matrix), -1, chunk.shape[-1])


def _from_tiles(tiles: Tensor, matrix: Tensor, margin: int, chunk: Tensor) -> None:
    """Fill `chunk` by the transpose of `_to_tiles`."""
    count, height, width, channels = chunk.shape
    sides = (size + 2 * margin + -size % _STEP for size in (height, width))
    padded = chunk.new_zeros(count, *sides, channels)
    places = _tiles(padded, _STEP + 2 * margin)
    values = (matrix.T @ tiles.flatten(1)).view(places.shape)
    # Tiles with a margin overlap, but none of these four parts of them does.
    for part in itertools.product((slice(_STEP), slice(_STEP, None)), repeat=2):
        places[part].add_(values[part])
    chunk.copy_(padded[:, margin : margin + height, margin : margin + width])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, kernels: Tensor) -> Tensor:
        inward, outward = _both_ways(_INPUT, maps.dtype), _both_ways(_OUTPUT, maps.dtype).T
        result, inputs = _maps_like(maps, kernels.shape[2]), []
        for chunk, output in zip(_chunks(maps), _chunks(result), strict=True):
            inputs.append(_to_tiles(chunk, inward, 1))
            _from_tiles(inputs[-1] @ kernels, outward, 0, output)
        context.save_for_backward(kernels, *inputs)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, Tensor]:
        kernels, *inputs = context.saved_tensors
        inward, outward = _both_ways(_INPUT, outer.dtype), _both_ways(_OUTPUT, outer.dtype).T
        for_maps, for_kernels = _maps_like(outer, kernels.shape[1]), torch.zeros_like(kernels)
        for tiles, chunk, inner in zip(inputs, _chunks(outer), _chunks(for_maps), strict=True):
            products = _to_tiles(chunk, outward, 0)
            for_kernels.baddbmm_(tiles.mT, products)
            _from_tiles(products @ kernels.mT, inward, 1, inner)
        return for_maps, for_kernels


def _maps_like(maps: Tensor, channels: int) -> Tensor:
    shape = len(maps), channels, *maps.shape[2:]
    return torch.empty(shape, dtype=maps.dtype, memory_format=torch.channels_last)

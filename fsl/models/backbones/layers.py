"""Layers that the backbones share."""

from torch import Tensor, nn
from torch.nn import functional

from fsl.models.backbones import winograd

_CHANNELS_IN_A_REGISTER = 16

Moments = tuple[Tensor, Tensor]
"""The variance or covariance, and the mean."""


def gain_and_shift(
    scale: Tensor, bias: Tensor, statistics: Moments, eps: float
) -> tuple[Tensor, Tensor]:
    """What a batch norm does to each channel, once its statistics are known."""
    variance, mean = statistics
    gain = scale * (variance + eps).rsqrt()
    return gain, bias - gain * mean


class NormalisedConvolution(nn.Module):
    """A convolution and its batch norm, which in evaluation is folded into the weights."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        conv, norm = self.conv, self.norm
        if self.training:
            normalised: Tensor = norm(self._convolve(maps))
            return normalised
        assert norm.running_mean is not None and norm.running_var is not None
        statistics = norm.running_var, norm.running_mean
        gain, shift = gain_and_shift(norm.weight, norm.bias, statistics, norm.eps)
        weight = conv.weight * gain.view(-1, 1, 1, 1)
        return functional.conv2d(maps, weight, shift, conv.stride, conv.padding)

    def _convolve(self, maps: Tensor) -> Tensor:
        conv, (stride, _) = self.conv, self.conv.stride
        if winograd.pays(conv, maps):
            return winograd.convolve(maps, conv.weight)
        if conv.kernel_size == (1, 1) and conv.in_channels < _CHANNELS_IN_A_REGISTER:
            # With a stride, oneDNN's backward pass writes past its buffer on AVX-512.
            return functional.conv2d(maps[..., ::stride, ::stride], conv.weight)
        convolved: Tensor = conv(maps)
        return convolved

"""Layers that the backbones share."""

from torch import Tensor, nn
from torch.nn import functional

from fsl.models.backbones import winograd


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
            fast = winograd.pays(conv, maps)
            normalised: Tensor = norm(winograd.convolve(maps, conv.weight) if fast else conv(maps))
            return normalised
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = conv.weight * gain.view(-1, 1, 1, 1), norm.bias - gain * norm.running_mean
        return functional.conv2d(maps, weight, bias, conv.stride, conv.padding)

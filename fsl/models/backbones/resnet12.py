"""The two networks that are called ResNet-12."""

from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from fsl.models.backbones.layers import NormalisedConvolution


class _Block(nn.Module):
    """Halves the map: by a stride in the middle, or, if wide, by pooling at the end."""

    def __init__(self, inputs: int, outputs: int, wide: bool) -> None:
        super().__init__()
        activation = partial(nn.LeakyReLU, 0.1) if wide else nn.ReLU
        stride = 1 if wide else 2
        self.residual = nn.Sequential(
            NormalisedConvolution(inputs, outputs),
            activation(inplace=True),
            NormalisedConvolution(outputs, outputs, stride=stride),
            activation(inplace=True),
            NormalisedConvolution(outputs, outputs),
        )
        self.shortcut = NormalisedConvolution(inputs, outputs, kernel=1, stride=stride, padding=0)
        # Pooling before the activation is the same function, on a quarter of the values.
        self.end = nn.Sequential(*[nn.MaxPool2d(2)] * wide, activation(inplace=True))

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = self.end(self.residual(maps).add_(self.shortcut(maps)))
        return result


def resnet12(width: int) -> nn.Sequential:
    """As in the cross attention network (Hou et al. 2019): 512×6×6 from 84 px."""
    widths = (width, width, 2 * width, 4 * width, 8 * width)
    blocks = (_Block(inputs, outputs, wide=False) for inputs, outputs in pairwise(widths))
    return _initialised(NormalisedConvolution(3, width), nn.ReLU(inplace=True), *blocks)


def resnet12_wide(width: int) -> nn.Sequential:
    """As in DeepEMD (Zhang et al. 2020): 640×5×5 from 84 px."""
    widths = (3, width, 5 * width // 2, 5 * width, 10 * width)
    return _initialised(*(_Block(*pair, wide=True) for pair in pairwise(widths)))


def _initialised(*layers: nn.Module) -> nn.Sequential:
    network = nn.Sequential(*layers)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return network

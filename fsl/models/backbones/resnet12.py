"""ResNet-12 as in the cross attention network (Hou et al. 2019): 512×6×6 from 84 px."""

from itertools import pairwise

from torch import Tensor, nn

from fsl.models.backbones.layers import NormalisedConvolution


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            NormalisedConvolution(inputs, outputs),
            nn.ReLU(inplace=True),
            NormalisedConvolution(outputs, outputs, stride=2),
            nn.ReLU(inplace=True),
            NormalisedConvolution(outputs, outputs),
        )
        self.shortcut = NormalisedConvolution(inputs, outputs, kernel=1, stride=2, padding=0)

    def forward(self, maps: Tensor) -> Tensor:
        total: Tensor = self.residual(maps) + self.shortcut(maps)
        return total.relu_()


def resnet12(width: int) -> nn.Module:
    widths = (width, width, 2 * width, 4 * width, 8 * width)
    network = nn.Sequential(
        NormalisedConvolution(3, width),
        nn.ReLU(inplace=True),
        *(_Block(inputs, outputs) for inputs, outputs in pairwise(widths)),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return network

"""Conv-4 (Vinyals et al. 2016): four times convolution, batch norm, ReLU and pooling."""

from typing import cast

from torch import Tensor, nn

from fsl.models.backbones import first_block
from fsl.models.backbones.layers import NormalisedConvolution

_LAYERS_IN_A_BLOCK = 3


class _Conv4(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        first, layers = cast(NormalisedConvolution, self[0]), list(self)
        maps = images
        if first_block.pays(first, images):
            maps, layers = first_block.activations(first, images), layers[_LAYERS_IN_A_BLOCK:]
        for layer in layers:
            maps = layer(maps)
        return maps


def conv4(width: int, pooled_twice: bool = False) -> nn.Sequential:
    """From 84 px, a 5×5 map; or 19×19 if only the first two layers pool, and are unpadded."""
    layers: list[nn.Module] = []
    for index in range(4):
        pools = index < 2 or not pooled_twice
        padding = 0 if pools and pooled_twice else 1
        layers.append(NormalisedConvolution(width if index else 3, width, padding=padding))
        # Pooling before the ReLU is the same function, on a quarter of the values.
        layers += [nn.MaxPool2d(2), nn.ReLU(inplace=True)] if pools else [nn.ReLU(inplace=True)]
    return _Conv4(*layers)

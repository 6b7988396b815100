"""Backbones: [B, 3, H, W] images from 0 to 1, to [B, C, h, w] feature maps."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from fsl.models.backbones.conv4 import conv4
from fsl.models.backbones.layers import NormalisedConvolution
from fsl.models.backbones.pretrained import TimmMaps, configuration, is_timm
from fsl.models.backbones.resnet12 import resnet12, resnet12_wide

BACKBONES: dict[str, Callable[[int], nn.Sequential]] = {
    "conv4": conv4,
    "conv4-pooled-twice": partial(conv4, pooled_twice=True),
    "resnet12": resnet12,
    "resnet12-wide": resnet12_wide,
}

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """A network together with the normalisation that it was trained with."""

    mean: Tensor
    deviation: Tensor
    map_shape: torch.Size
    layers: nn.Sequential

    def __init__(self, name: str, width: int, image_size: int, as_published: bool = True) -> None:
        super().__init__()
        if is_timm(name):
            mean, deviation = configuration(name).mean, configuration(name).std
            self.layers = nn.Sequential(TimmMaps(name, image_size, as_published))
        else:
            mean, deviation, self.layers = _MEAN, _DEVIATION, BACKBONES[name](width)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer(
            "deviation", torch.tensor(deviation, dtype=torch.float32).view(3, 1, 1)
        )
        for layer in self.layers.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        with torch.no_grad():
            self.map_shape = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1:]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.layers(self.normalised(images))
        return maps

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """The maps after each activation or block, from fine to coarse."""
        maps, levels = self.normalised(images), []
        for layer in self.layers.children():
            maps = layer(maps)
            if not isinstance(layer, NormalisedConvolution | nn.MaxPool2d):
                levels.append(maps)
        return levels

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)

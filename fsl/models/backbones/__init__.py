"""Backbones: [B, 3, H, W] images from 0 to 1, to [B, C, h, w] feature maps."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from fsl.errors import suggest
from fsl.models.backbones.conv4 import conv4
from fsl.models.backbones.layers import NormalisedConvolution
from fsl.models.backbones.pretrained import TimmMaps, configuration, is_timm, native_size
from fsl.models.backbones.resnet12 import resnet12, resnet12_wide
from fsl.models.backbones.users import UsersMaps, facts_of
from fsl.models.users import is_users_name

BACKBONES: dict[str, Callable[[int], nn.Sequential]] = {
    "conv4": conv4,
    "conv4-pooled-twice": partial(conv4, pooled_twice=True),
    "resnet12": resnet12,
    "resnet12-wide": resnet12_wide,
}

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def check_exists(name: str) -> None:
    """Raises ValueError."""
    if is_timm(name):
        configuration(name)
    elif is_users_name(name):
        facts_of(name)
    elif name not in BACKBONES:
        hint = suggest(name, [*BACKBONES, "timm/NAME"])
        raise ValueError(
            f"there is no backbone {name}. {hint} One of your own is named like fsl_module:Class, "
            "in a file that begins with fsl_"
        )


def is_pretrained(name: object) -> bool:
    """Whether it comes with weights. Validation explains a name that is wrong."""
    with suppress(ValueError):
        return is_timm(name) or (is_users_name(name) and facts_of(str(name)).has_weights)
    return False


def loads_unknown_weights(name: str) -> bool:
    return is_users_name(name) and facts_of(name).loads_any


def own_image_size(name: object) -> int | None:
    """The size that it asks for, if any."""
    with suppress(ValueError):
        if is_users_name(name):
            return facts_of(str(name)).image_size
        return native_size(str(name)) if is_timm(name) else None
    return None


def modules_of_backbone(name: str) -> list[str]:
    if is_users_name(name):
        return [UsersMaps.__module__, name.partition(":")[0]]
    backbone = BACKBONES.get(name, TimmMaps)
    return [getattr(backbone, "func", backbone).__module__]


class Backbone(nn.Module):
    """A network together with the normalisation that it was trained with."""

    mean: Tensor
    deviation: Tensor
    map_shape: torch.Size
    layers: nn.Sequential

    def __init__(self, name: str, width: int, image_size: int, as_published: bool = True) -> None:
        super().__init__()
        if is_users_name(name):
            own = UsersMaps(name, image_size)
            mean = getattr(own.network, "input_mean", _MEAN)
            deviation = getattr(own.network, "input_std", _DEVIATION)
            self.layers, self.map_shape = nn.Sequential(own), own.checked_map_shape()
        else:
            mean, deviation = _MEAN, _DEVIATION
            if is_timm(name):
                mean, deviation = configuration(name).mean, configuration(name).std
                self.layers = nn.Sequential(TimmMaps(name, image_size, as_published))
            else:
                self.layers = BACKBONES[name](width)
            for layer in self.layers.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)
            with torch.no_grad():
                blank = torch.zeros(1, 3, image_size, image_size)
                self.map_shape = self.layers.eval()(blank).shape[1:]
        self.register_buffer("mean", torch.as_tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer(
            "deviation", torch.as_tensor(deviation, dtype=torch.float32).view(3, 1, 1)
        )
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.layers(self.normalised(images))
        return maps

    def set_trainable(self, is_trainable: bool) -> None:
        weights = list(self.parameters()) if is_trainable else []
        if is_trainable and isinstance(own := self.layers[0], UsersMaps):
            weights = own.trainable_weights(self.mean.device)
        self.requires_grad_(False)
        for weight in weights:
            weight.requires_grad_()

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

"""An image as one row of numbers, from which any head takes what it reads."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.models.backbones.pretrained import TimmMaps
from fsl.models.methods.base import Method
from fsl.models.precision import widen

_WEIGHT_OF_THE_PATCHES = 0.7
_IMAGES_AT_ONCE = 256


class Embedder(nn.Module):
    """A row holds the model's own features and, of a published ViT, the mean of its patches."""

    def __init__(self, model: Method) -> None:
        super().__init__()
        self.model, size = model, model.dimensions.image_size
        self._is_published = model.dimensions.is_untrained and model.dimensions.as_published
        self._is_published &= isinstance(model.backbone.layers[0], TimmMaps)
        with torch.no_grad():
            features, patches = self._parts(model.backbone.mean.new_zeros(1, 3, size, size))
        self._shape, self.readings = features.shape[1:], 1 if patches is None else 2

    def forward(self, images: Tensor) -> Tensor:
        parts = (widen(part).flatten(1) for part in self._parts(images) if part is not None)
        return torch.cat([*parts], dim=1)

    def features(self, rows: Tensor) -> Tensor:
        """As `model.embed` gives them."""
        return torch.unflatten(rows[:, : self._shape.numel()], 1, self._shape)

    def vectors(self, rows: Tensor) -> Tensor:
        return widen(self.model.vectors(self.features(rows)))

    def reading(self, number: int, rows: Tensor) -> Tensor:
        """Vectors of length 1: the model's own, or those with the patches' mean after them."""
        vectors = functional.normalize(self.vectors(rows))
        if number == 0:
            return vectors
        patches = _WEIGHT_OF_THE_PATCHES * functional.normalize(rows[:, self._shape.numel() :])
        return functional.normalize(torch.cat([vectors, patches], dim=1))

    def every_reading(self, rows: Tensor) -> list[Tensor]:
        return [
            torch.cat([self.reading(number, part) for part in rows.split(_IMAGES_AT_ONCE)])
            for number in range(self.readings)
        ]

    def _parts(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        model = self.model
        if not self._is_published or model.settings.mirror:
            return model.embed(images), None
        network = cast(TimmMaps, model.backbone.layers[0])
        maps, patches = network.with_mean_of_patches(model.backbone.normalised(images))
        return model.project(maps), patches

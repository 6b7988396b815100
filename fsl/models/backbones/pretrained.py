"""Any model of timm's as a backbone. timm takes seconds to import, so it is imported late."""

import math
import os
import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.errors import UsageError, suggest
from fsl.models.linear import Linear

PREFIX = "timm/"
USUAL_SIZE = 224

# As Conv-4 has. The heads' cost grows with the positions, and a frozen pool's size too.
_LARGEST_MAP = 5


def is_timm(name: object) -> bool:
    return isinstance(name, str) and name.startswith(PREFIX)


def _timm() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    return timm


def configuration(name: str) -> Any:
    """Raises ValueError for a name that timm does not have."""
    timm, own = _timm(), name.removeprefix(PREFIX)
    try:
        found = timm.get_pretrained_cfg(own) if timm.is_model(own) else None
    except RuntimeError:
        found = None
    if found is None:
        hint = suggest(own, timm.list_pretrained(), most=3)
        raise ValueError(f"timm has no model {own}. {hint}")
    return found


def native_size(name: str) -> int:
    """timm gives DINOv2 the 518 px of its last few steps. Its authors classify at 224."""
    return USUAL_SIZE if "dinov2" in name else min(configuration(name).input_size[1:])


def _publishers_options(name: str) -> dict[str, str]:
    """Where timm's default network is not the one that the weights were trained in."""
    if "QuickGELU" in str(configuration(name).notes):
        return {"act_layer": "quick_gelu"}
    return {"global_pool": "token"} if re.match(rf"{PREFIX}vit_\w+_dinov3", name) else {}


class TimmMaps(nn.Module):
    """The last feature map, shifted so that its mean is the model's own embedding.

    For a ViT that is the class token, and not the mean of the patches. A model whose embedding is
    made from its map by further layers gives a map of one position.
    """

    def __init__(
        self, name: str, image_size: int, as_published: bool = True, download: bool = False
    ) -> None:
        super().__init__()
        options: dict[str, object] = {**_publishers_options(name)} if as_published else {}
        if configuration(name).fixed_input_size:
            options["img_size"] = image_size
        try:
            self.network = _timm().create_model(
                name.removeprefix(PREFIX), pretrained=download, num_classes=0, **options
            )
        except Exception as error:
            # The hub's client has errors of many kinds.
            raise UsageError(
                f"Cannot {'download' if download else 'build'} {name} at {image_size} px: {error}"
            ) from error
        for layer in self.network.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear

    def forward(self, images: Tensor) -> Tensor:
        return self.with_mean_of_patches(images)[0]

    def with_mean_of_patches(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Of a ViT, also the mean that its map had before the shift."""
        features = self.network.forward_features(images)
        embedding: Tensor = self.network.forward_head(features, pre_logits=True)[..., None, None]
        maps = self._as_maps(features, embedding.shape[1])
        if maps is None:
            return embedding, None
        maps = functional.adaptive_avg_pool2d(maps, min(maps.shape[-1], _LARGEST_MAP))
        mean = maps.mean((2, 3), keepdim=True)
        return maps + (embedding - mean), mean if features.ndim == 3 else None

    def _as_maps(self, features: Any, channels: int) -> Tensor | None:
        if not isinstance(features, torch.Tensor):
            return None
        if features.ndim == 3:
            patches = features[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = math.isqrt(patches.shape[1])
            if side**2 != patches.shape[1]:
                return None
            features = torch.unflatten(patches, 1, (side, side))
        if features.ndim != 4 or channels not in (features.shape[1], features.shape[3]):
            return None
        maps: Tensor = features
        return maps if maps.shape[1] == channels else maps.permute(0, 3, 1, 2)

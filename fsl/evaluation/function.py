"""Any function that embeds images, scored by cosine prototypes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fsl.data.images import Preprocessing
from fsl.errors import UsageError
from fsl.models.methods.base import Dimensions, Method
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.precision import full_precision

Embed = Callable[[Tensor], Any]
"""From [images, 3, H, W] floats between 0 and 1, to a tensor or array with a row for each."""


class _Called(nn.Module):
    def __init__(self, embed: Embed) -> None:
        super().__init__()
        # A copy, as scoring changes a module's mode and device.
        self.embed = copy.deepcopy(embed) if isinstance(embed, nn.Module) else embed

    def forward(self, images: Tensor) -> Tensor:
        given = images if isinstance(self.embed, nn.Module) else images.cpu()
        with full_precision(images):
            rows = self.embed(given.contiguous())
        if getattr(rows, "ndim", 0) < 2 or len(rows) != len(images):
            raise UsageError(
                f"The function makes {getattr(rows, 'shape', type(rows).__name__)} of images of "
                f"{list(images.shape)}. It must give a tensor or array, with a row for each image."
            )
        vectors = torch.as_tensor(rows).to(images).flatten(1)
        if not vectors.isfinite().all():
            raise UsageError("The function gives values that are NaN or infinite.")
        return vectors[..., None, None]


def model_of(embed: Embed, image_size: int) -> Method:
    reading = Preprocessing(framing="whole", colour_profiles=True, ranges={})
    size = Dimensions.of_request(
        image_size=image_size, way=5, base_classes=1, preprocessing=reading
    )
    # Its backbone is only the frame, with no normalisation, in which the function is called.
    model = ProtoNet(ProtoNetSettings(width=2), size.model_copy(update={"image_size": 16}))
    model.dimensions, model.backbone.layers = size, nn.Sequential(_Called(embed))
    model.backbone.mean.zero_()
    model.backbone.deviation.fill_(1)
    return model.eval()

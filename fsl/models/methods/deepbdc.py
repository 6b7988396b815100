"""DeepBDC (Xie et al. 2022): prototypes of the Brownian distance covariance of the channels.

That is the matrix of distances between an image's channels, centred by row and by column.
"""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fsl.limits import Width
from fsl.models.backbones.layers import NormalisedConvolution
from fsl.models.methods.base import Dimensions, Method, MethodSettings, positions
from fsl.models.methods.protonet import cosine_logits
from fsl.models.precision import full_precision


class DeepBdcSettings(MethodSettings):
    method: Literal["deepbdc"] = "deepbdc"
    channels: Width = 128
    """A wider map is first reduced to these."""
    scale: PositiveFloat = 15.0


class DeepBdc(Method):
    settings: DeepBdcSettings
    upper: Tensor

    def __init__(self, settings: DeepBdcSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.reduction, width = nn.Sequential(), self.map_shape[0]
        if width > settings.channels:
            convolution = NormalisedConvolution(width, settings.channels, kernel=1, padding=0)
            self.reduction, width = nn.Sequential(convolution, nn.ReLU()), settings.channels
        rows, columns = torch.triu_indices(width, width)
        self.register_buffer("upper", rows * width + columns, persistent=False)

    def project(self, maps: Tensor) -> Tensor:
        features = positions(self.reduction(maps))
        with full_precision(features):
            products, squares = features.mT @ features, features.square().sum(1)
        squared = (squares[:, None] + squares[..., None] - 2 * products) / (2 * features.shape[1])
        distances = (squared.clamp(min=0) + 1e-5).sqrt()
        distances = distances - distances.mean(1, keepdim=True)
        return (distances - distances.mean(2, keepdim=True)).flatten(1).index_select(1, self.upper)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        return cosine_logits(task, queries, self.settings.scale)

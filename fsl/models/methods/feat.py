"""FEAT (Ye et al. 2020): self-attention over the class means adapts them to each other."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor, nn

from fsl.models.attention import SelfAttention
from fsl.models.means import class_means
from fsl.models.methods.base import Dimensions, Method, MethodSettings, pooled
from fsl.models.methods.protonet import cosine_logits
from fsl.models.precision import full_precision


class FeatSettings(MethodSettings):
    method: Literal["feat"] = "feat"
    scale: PositiveFloat = 15.0


class Feat(Method):
    settings: FeatSettings
    is_costly = True

    def __init__(self, settings: FeatSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        width = self.map_shape[0]
        self.attention, self.norm = SelfAttention(width), nn.LayerNorm(width)

    def project(self, maps: Tensor) -> Tensor:
        return pooled(maps)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        means = class_means(support, labels, way)
        with full_precision(means):
            adapted: Tensor = self.norm(means + self.attention(means))
        return adapted

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        return cosine_logits(task, queries, self.settings.scale)

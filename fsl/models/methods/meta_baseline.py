"""Meta-Baseline (Chen et al. 2021): cosines with the class means, times a learnt scale.

Its recipe first trains the backbone as a classifier of the base classes.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from fsl.models.methods.base import Dimensions, Method, MethodSettings, pooled
from fsl.models.methods.protonet import cosine_logits


class MetaBaselineSettings(MethodSettings):
    method: Literal["meta-baseline"] = "meta-baseline"


class MetaBaseline(Method):
    def __init__(self, settings: MetaBaselineSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))

    def project(self, maps: Tensor) -> Tensor:
        return pooled(maps)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        return self.log_scale.exp() * cosine_logits(task, queries, 1)

"""Dense classification (Lifchitz et al. 2019): in training, each position of a query is classified.

A prototype is pooled over its positions. At test time the query is too.
"""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from fsl.models.methods.protonet import cosine_logits
from fsl.models.methods.prototypes import PrototypeMethod, PrototypeSettings


class DenseSettings(PrototypeSettings):
    method: Literal["dense"] = "dense"
    scale: PositiveFloat = 7.0


class Dense(PrototypeMethod):
    settings: DenseSettings

    def compare(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        return cosine_logits(prototypes.mean((2, 3)), queries.mean((2, 3)), self.settings.scale)

    def compare_in_training(self, prototypes: Tensor, queries: Tensor) -> tuple[Tensor, None]:
        logits = cosine_logits(prototypes.mean((2, 3)), queries.flatten(1, 3), self.settings.scale)
        return logits.unflatten(1, (queries.shape[1], -1)).mT, None

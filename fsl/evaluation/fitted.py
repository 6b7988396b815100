"""A head that needs no training, fitted anew to the support of each episode."""

import torch
from torch import Tensor

from fsl.evaluation.rules import RuleHead
from fsl.models.embedder import Embedder
from fsl.models.fitted import Fit, fit_head
from fsl.models.methods.base import HeadOn, Method
from fsl.models.precision import full_precision
from fsl.models.rules import RULES


class FittedHead(HeadOn):
    def __init__(self, model: Method, name: str) -> None:
        super().__init__(model)
        self.embedder, self.name = Embedder(model), name

    def embed(self, images: Tensor) -> Tensor:
        rows: Tensor = self.embedder(images)
        return rows

    def vectors(self, features: Tensor) -> Tensor:
        return self.embedder.vectors(features)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> list[Fit]:
        with full_precision(support):
            readings = map(self.embedder.every_reading, support)
            return [fit_head(self.name, *each) for each in zip(readings, labels, strict=True)]

    def score(self, task: list[Fit], queries: Tensor) -> Tensor:
        with full_precision(queries):
            return torch.stack(
                [
                    fit.scale * fit.cosines()(self.embedder.reading(fit.reading, rows))
                    for fit, rows in zip(task, queries, strict=True)
                ]
            )


def default_head(model: Method) -> str:
    return "whitened" if model.dimensions.is_untrained else "own"


def with_head(model: Method, name: str) -> Method:
    if name in RULES:
        return RuleHead(model, RULES[name])
    return model if name == "own" else FittedHead(model, name)

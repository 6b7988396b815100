"""A head that needs no training, fitted anew to the support of each episode."""

import torch
from torch import Tensor, nn

from fsl.models.embedder import Embedder
from fsl.models.fitted import Fit, FittedName, HeadName, fit_head
from fsl.models.methods.base import Method
from fsl.models.precision import full_precision


class FittedHead(Method):
    def __init__(self, model: Method, name: FittedName) -> None:
        # Not Method's, which would build a backbone of its own.
        nn.Module.__init__(self)
        self.settings, self.dimensions = model.settings, model.dimensions
        self.backbone, self.embedder, self.name = model.backbone, Embedder(model), name

    @property
    def fewest_classes(self) -> int:
        return 2

    def check_way(self, way: int) -> None:
        """Any will do."""

    def embed(self, images: Tensor) -> Tensor:
        rows: Tensor = self.embedder(images)
        return rows

    def project(self, maps: Tensor) -> Tensor:
        raise NotImplementedError("it is not trained, and embeds only images")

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


def default_head(model: Method) -> HeadName:
    return "whitened" if model.dimensions.is_untrained else "own"


def with_head(model: Method, name: HeadName) -> Method:
    return model if name == "own" else FittedHead(model, name)

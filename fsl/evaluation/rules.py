"""A rule that needs no training, as the head of an evaluation."""

import torch
from torch import Tensor

from fsl.data.manifest import Split
from fsl.evaluation.scoring import embed_split
from fsl.hardware import Hardware
from fsl.models.methods.base import HeadOn, Method
from fsl.models.precision import full_precision, widen
from fsl.models.rules.base import Rule

_IMAGES_FOR_THE_CENTRE = 1000


class RuleHead(HeadOn):
    centre: Tensor

    def __init__(self, model: Method, rule: Rule) -> None:
        super().__init__(model)
        self.model, self.rule = model, rule
        self.register_buffer("centre", torch.zeros(()))

    def centre_on(self, others: Split, hardware: Hardware) -> None:
        """They are of other classes than those that it will score."""
        features = embed_split(self.model, others.sample(_IMAGES_FOR_THE_CENTRE, 1, 0), hardware)
        vectors = features.transformed(lambda f: widen(self.model.vectors(f)), hardware).items
        self.centre = self.rule.transformed(vectors).mean(0).to(hardware.device)

    def embed(self, images: Tensor) -> Tensor:
        vectors = widen(self.model.vectors(self.model.embed(images)))
        return self.rule.prepared(vectors, self.centre)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> tuple[Tensor, Tensor, int]:
        return support, labels, way

    def score(self, task: tuple[Tensor, Tensor, int], queries: Tensor) -> Tensor:
        with full_precision(queries):
            return self.rule(*task, queries)

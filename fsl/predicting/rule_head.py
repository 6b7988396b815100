"""A rule that needs no training, as the head of a prediction."""

from torch import Tensor

from fsl.models.methods.base import Method
from fsl.models.precision import full_precision, widen
from fsl.models.rules.base import Inductive, Rule
from fsl.predicting.own_head import Head


class AdaptedRule(Head):
    """No other images are at hand, so vectors are centred on the support's own mean."""

    def __init__(
        self, rule: Rule, model: Method, support: Tensor, labels: Tensor, classes: int
    ) -> None:
        super().__init__(model, support, labels, classes)
        with full_precision(support):
            vectors = widen(model.vectors(support))
            self.rule, self.centre = rule, rule.transformed(vectors).mean(0)
            self.task = rule.prepared(vectors, self.centre)[None], labels[None], classes
            self.weights = rule.weights(*self.task) if isinstance(rule, Inductive) else None

    def forward(self, queries: Tensor) -> Tensor:
        with full_precision(queries):
            vectors = self.rule.prepared(widen(self.model.vectors(queries)), self.centre)[None]
            if self.weights is None:
                return self.rule(*self.task, vectors)[0]
            return self.rule.cosine_logits(self.weights, vectors)[0]

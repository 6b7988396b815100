"""From embedded images to logits and familiarity, by the head that suits the support."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from fsl.models.embedder import Embedder
from fsl.models.fitted import Familiarity, fit_head
from fsl.models.precision import full_precision
from fsl.models.rules import RULES
from fsl.models.whitening import spare_rows
from fsl.predicting.own_head import Head, adapt_head
from fsl.predicting.rule_head import AdaptedRule
from fsl.predicting.support import Support

Scorer = Callable[[Tensor], Tensor]

_FOLDS, _QUERIES_AT_ONCE = 10, 256
_QUERIES_TO_CHOOSE = 500


class Classifier(nn.Module):
    """`name` is its head's. If none is given, the support chooses."""

    def __init__(self, embedder: Embedder, support: Support, name: str | None) -> None:
        super().__init__()
        self.embedder, self.classes = embedder, support.classes
        device = embedder.model.backbone.mean.device
        # A copy would vouch for its original.
        self.examples = sorted(support.rows.keys() - support.copies)
        self._rows, self.labels = (each.to(device) for each in support.tensors(self.examples))
        self.name = name = name or self._better_head()
        with full_precision(self._rows):
            readings = embedder.every_reading(self._rows)
            self._fit = fit_head(
                "cosine" if name == "cosine" else "whitened", readings, self.labels
            )
            self.cosines, self.familiarity = self._fit.cosines(), Familiarity(self._fit.members)
        self.head = None
        """If the fitted one only gives the familiarity."""
        if name == "own" or name in RULES:
            self.head = self._adapted(
                name, *(t.to(device) for t in support.tensors(sorted(support.rows)))
            )

    @property
    def shortlist(self) -> int | None:
        return self.head.shortlist if self.head else None

    @property
    def can_hold_out(self) -> bool:
        return len(self.labels) > len(self.classes)

    def lone_classes(self) -> list[str]:
        sizes = zip(self.classes, self.labels.bincount().tolist(), strict=True)
        return [name for name, size in sizes if size == 1]

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[Q, classes] and [Q]."""
        with full_precision(rows):
            cosines = self.cosines(self.embedder.reading(self._fit.reading, rows))
        logits = self.head(self.embedder.features(rows)) if self.head else self._fit.scale * cosines
        return logits, self.familiarity(cosines.amax(1))

    def held_out(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of the examples that are not alone in their class: their places and logits."""
        if not self.head:
            with full_precision(self._rows):
                yield from self._fit.held_out(self.labels)
            return
        for kept, held in self._folds():
            score = self._scorer(self.name, kept)
            yield from ((part, score(self._rows[part])) for part in held.split(_QUERIES_AT_ONCE))

    def _better_head(self) -> str:
        """A trained model keeps its own, unless the fitted one names more held-out examples."""
        if self.embedder.model.dimensions.is_untrained:
            return "whitened"
        lead, left = 0, _QUERIES_TO_CHOOSE
        for kept, held in self._folds():
            held = held[:: 1 + len(held) // _QUERIES_TO_CHOOSE]
            for sign, score in ((1, self._whitened_scorer(kept)), (-1, self._scorer("own", kept))):
                lead += sign * int((score(self._rows[held]).argmax(1) == self.labels[held]).sum())
            if (left := left - len(held)) <= 0:
                break
        return "whitened" if lead > 0 else "own"

    def _folds(self) -> list[tuple[Tensor, Tensor]]:
        """A mask of the kept, and the places of the held out. Every class keeps an example."""
        spare, folds = spare_rows(self.labels), []
        # The examples are in the order of their classes.
        for held in (spare[fold::_FOLDS] for fold in range(min(_FOLDS, len(spare)))):
            kept = torch.ones_like(self.labels, dtype=torch.bool)
            folds.append((kept.index_fill(0, held, False), held))
        return folds

    def _adapted(self, name: str, rows: Tensor, labels: Tensor) -> Head:
        features = self.embedder.features(rows)
        adapt = partial(AdaptedRule, RULES[name]) if name in RULES else adapt_head
        return adapt(self.embedder.model, features, labels, len(self.classes))

    def _scorer(self, name: str, kept: Tensor) -> Scorer:
        head = self._adapted(name, self._rows[kept], self.labels[kept])
        return lambda rows: head(self.embedder.features(rows))

    def _whitened_scorer(self, kept: Tensor) -> Scorer:
        def score(rows: Tensor) -> Tensor:
            with full_precision(rows):
                readings = self.embedder.every_reading(self._rows[kept])
                fit = fit_head("whitened", readings, self.labels[kept])
                cosines: Tensor = fit.cosines()(self.embedder.reading(fit.reading, rows))
            return cosines

        return score

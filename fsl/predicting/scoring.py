"""A stream of images to a stream of their logits and familiarities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from fsl.errors import UsageError
from fsl.hardware import Hardware
from fsl.listener import Listener
from fsl.models.rules import is_transductive
from fsl.predicting.classifier import Classifier
from fsl.predicting.close_calls import IMAGES_TO_MEASURE, CloseCalls
from fsl.predicting.embedding import Block, Embedded, Embedding
from fsl.predicting.reading import Named

# LaplacianShot compares every pair.
_MOST_JOINT_QUERIES = 10_000
_ACTIVITY = "predicting"


@dataclass(frozen=True)
class Scoring:
    classifier: Classifier
    embedding: Embedding
    quick: Hardware
    """What embeds the images first, where that pays."""

    def blocks(self, images: Sequence[Named]) -> Iterator[tuple[list[Embedded], Tensor, Tensor]]:
        if is_transductive(self.classifier.name):
            for block, rows in self._as_one_block(images):
                yield block, *self._classified(rows)
            return
        # A trained model's backbone is small, so that decoding takes most of the time.
        is_large = self.embedding.embedder.model.dimensions.is_untrained
        is_quick = is_large and self.quick != self.embedding.hardware
        is_quick &= len(images) > 2 * IMAGES_TO_MEASURE
        embedding = replace(self.embedding, hardware=self.quick) if is_quick else self.embedding
        close_calls = CloseCalls()
        for block, rows in embedding.blocks(images, _ACTIVITY):
            logits, familiarities = self._classified(rows)
            if is_quick:
                own = [images[each.position] for each in block]
                close_calls.settle(logits, familiarities, partial(self._exactly, own))
            yield block, logits, familiarities

    def _as_one_block(self, images: Sequence[Named]) -> Iterator[Block]:
        name, classes = self.classifier.name, len(self.classifier.classes)
        if not classes <= len(images) <= _MOST_JOINT_QUERIES:
            raise UsageError(
                f"{name} answers all images together, so give it from "
                f"{classes:,} to {_MOST_JOINT_QUERIES:,}, and not {len(images):,}."
            )
        self.embedding.listener.note(
            f"{name} is transductive: each answer depends on the other images, and "
            "is worse if their classes are not about equally common."
        )
        if parts := list(self.embedding.blocks(images, _ACTIVITY)):
            yield [e for block, _ in parts for e in block], torch.cat([rows for _, rows in parts])

    @torch.no_grad()
    def _classified(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        with (hardware := self.embedding.hardware).autocast():
            logits, familiarities = self.classifier(rows.to(hardware.device))
        return logits, familiarities

    def _exactly(self, images: Sequence[Named], places: list[int]) -> tuple[Tensor, Tensor]:
        silent = replace(self.embedding, listener=Listener())
        blocks = silent.blocks([images[place] for place in places], _ACTIVITY)
        return self._classified(torch.cat([rows for _, rows in blocks]))

"""What a method has to beat: cosine prototypes on its own backbone, at their best."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fsl.data.manifest import Split
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, answer, embed_split
from fsl.hardware import Hardware
from fsl.models.means import class_means
from fsl.models.methods.base import HeadOn, Method
from fsl.models.precision import full_precision, widen

# Readings that these cannot tell apart differ by little, and flattened maps are large.
CHOOSING_IMAGES, _CHOOSING_EPISODES = 3000, 300


class Reading(NamedTuple):
    is_pooled: bool
    is_centred: bool

    def __str__(self) -> str:
        return ("pooled" if self.is_pooled else "flattened") + ", centred" * self.is_centred


WHOLE_MAPS = Reading(is_pooled=False, is_centred=False)
"""Every other reading can be made from its features."""


class CosinePrototypes(HeadOn):
    """On another model's backbone, with or without mirror images as that model is."""

    centre: Tensor

    def __init__(self, model: Method, reading: Reading, centre: Tensor | None = None) -> None:
        super().__init__(model)
        self.reading = reading
        self.register_buffer("centre", torch.zeros(()) if centre is None else centre)

    def project(self, maps: Tensor) -> Tensor:
        return widen(maps).mean((2, 3), keepdim=True) if self.reading.is_pooled else maps

    def vectors(self, features: Tensor) -> Tensor:
        return functional.normalize((widen(features) - self.centre).flatten(-3), dim=-1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Tensor:
        return functional.normalize(class_means(self.vectors(support), labels, way), dim=-1)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        with full_precision(queries):
            return self.vectors(queries) @ task.mT


def best_baseline(
    model: Method, val: Split, protocol: Protocol, hardware: Hardware, group: ProcessGroup
) -> CosinePrototypes:
    """The reading is chosen on validation images, whose mean is also the centre."""
    split = val.sample(CHOOSING_IMAGES, protocol.way, protocol.shot)
    protocol = protocol.model_copy(update={"episodes": min(protocol.episodes, _CHOOSING_EPISODES)})
    maps = embed_split(CosinePrototypes(model, WHOLE_MAPS), split, hardware)
    candidates, accuracies = [], []
    for reading in itertools.starmap(Reading, itertools.product((True, False), (False, True))):
        features = maps.transformed(CosinePrototypes(model, reading).project, hardware)
        centre = features.items.mean(0, dtype=torch.float32) if reading.is_centred else None
        candidates.append(CosinePrototypes(model, reading, centre).to(hardware.device))
        accuracies.append(answer(candidates[-1], features, protocol, hardware, group).right.mean())
    return candidates[accuracies.index(max(accuracies))]

"""DeepEMD (Zhang et al. 2020): two images are as alike as the best matching of their parts.

The parts, or nodes, are the positions of the feature map, or separately encoded patches.
"""

import itertools
import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from fsl.data.augment import warp
from fsl.limits import Count, ImageSize, Width
from fsl.models.methods.base import Dimensions, pooled
from fsl.models.methods.prototypes import PrototypeMethod, PrototypeSettings, Task
from fsl.models.precision import full_precision
from fsl.models.transport import transport

_LEAST_WEIGHT = 1e-3
_FIT_MOMENTUM = 0.9
_CROP_SETS = 251
_LEAST_AREA, _WIDEST_ASPECT = 0.08, 4 / 3


class EmdSettings(PrototypeSettings):
    scale: PositiveFloat = 12.5
    fit_passes: int = Field(100, ge=0, le=10_000)
    """With several shots, evaluation fits the prototypes to the support in this many passes."""
    fit_batch: Width = 4
    fit_rate: PositiveFloat = 100.0
    fit_reuse: Count = 70
    """The steps of that fit that one solution of the flows serves. The paper's is 1."""

    implied_by_format1: ClassVar = {"fit_reuse": 1}


class EmdFcnSettings(EmdSettings):
    method: Literal["emd-fcn"] = "emd-fcn"


class EmdSamplingSettings(EmdSettings):
    method: Literal["emd-sampling"] = "emd-sampling"
    patches: Width = 9
    patch_size: ImageSize | None = None
    """The side that a patch is resized to. If unset, the image's."""


class Emd(PrototypeMethod):
    settings: EmdSettings
    is_costly = True

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> Task:
        task = super().adapt(support, labels, way)
        # No gradient passes through the fit, so training keeps the class means.
        if self.training or support.shape[1] == way:
            return task
        with full_precision(support):
            fitted = self._fit(task.prototypes, task.modulated(support), labels)
        return task._replace(prototypes=fitted)

    def compare(self, prototypes: Tensor, queries: Tensor) -> Tensor:
        cosines, flows = _matching(prototypes.flatten(2, 3), queries.flatten(2, 3))
        return self.settings.scale * (cosines * flows).sum((-2, -1))

    @torch.no_grad()
    def _fit(self, means: Tensor, support: Tensor, labels: Tensor) -> Tensor:
        """The paper's structured fully connected layer: SGD on the support's cross-entropy."""
        settings, shape = self.settings, means.shape
        support, means = support.flatten(2, 3), means.flatten(2, 3)
        # A node's mean over its channels has no gradient.
        offsets = means.mean(-1, keepdim=True)
        centred, velocity = means - offsets, None
        is_label = (labels[:, None] == torch.arange(means.shape[1]).to(labels)[:, None]).to(means)
        for group in itertools.batched(self._batches(support.shape[1]), settings.fit_reuse):
            images, places = torch.cat(group).to(support.device).unique(return_inverse=True)
            sent = _sent(centred + offsets, support[:, images])
            for batch in places.split([len(batch) for batch in group]):
                arriving = sent.index_select(0, batch).movedim(0, 2)
                slope = _gradient(centred, arriving, is_label[..., images[batch]], settings.scale)
                velocity = slope if velocity is None else velocity.lerp_(slope, 1 - _FIT_MOMENTUM)
                centred.sub_(velocity, alpha=settings.fit_rate)
        return (centred + offsets).view(shape)

    def _batches(self, images: int) -> Iterator[Tensor]:
        """The same for every episode, so that the task is a function of its support."""
        generator = torch.Generator().manual_seed(0)
        for _ in range(self.settings.fit_passes):
            yield from torch.randperm(images, generator=generator).split(self.settings.fit_batch)


def _matching(prototypes: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """[B, Q, N, I, J] cosines and flows, for [B, N, J, C] and [B, Q, I, C] nodes."""
    cosines = torch.einsum("bqic,bnjc->bqnij", _directions(queries), _directions(prototypes))
    with torch.no_grad():
        supply, demand = _weights(queries, prototypes), _weights(prototypes, queries)
        return cosines, transport(1 - cosines, supply, demand.transpose(1, 2))


def _sent(prototypes: Tensor, images: Tensor) -> Tensor:
    """[images, B, N, J·C]: the directions that each image sends to each node of each prototype."""
    _, flows = _matching(prototypes, images)
    return torch.einsum("bqnij,bqic->qbnjc", flows, _directions(images)).flatten(3).contiguous()


def _gradient(centred: Tensor, arriving: Tensor, targets: Tensor, scale: float) -> Tensor:
    """Of the cross-entropy, for [B, N, J, C] nodes, [B, N, Q, J·C] sent and [B, N, Q] targets.

    It is written out, as autograd takes several times as long for such small steps.
    """
    lengths = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).clamp_(min=1e-12)
    directions = centred / lengths
    logits = scale * (directions.flatten(2)[:, :, None] @ arriving.mT)[:, :, 0]
    errors = logits.softmax(1) * targets.sum(1, keepdim=True) - targets
    slope: Tensor = (errors[:, :, None] * (scale / targets.shape[-1]) @ arriving).view_as(centred)
    slope.addcmul_(directions, (slope * directions).sum(-1, keepdim=True), value=-1)
    slope /= lengths
    return slope


def _directions(nodes: Tensor) -> Tensor:
    return functional.normalize(nodes - nodes.mean(-1, keepdim=True), dim=-1)


def _weights(side: Tensor, other: Tensor) -> Tensor:
    """[B, A, O, I]: a node of [B, A, I, C] counts as far as it agrees with the other's mean."""
    weights = torch.einsum("baic,boc->baoi", side, other.mean(2)).relu() + _LEAST_WEIGHT
    return weights / weights.sum(-1, keepdim=True)


class EmdSampling(Emd):
    settings: EmdSamplingSettings
    crops: Tensor

    def __init__(self, settings: EmdSamplingSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.register_buffer("crops", _random_crops(_CROP_SETS, settings.patches))

    @property
    def map_shape(self) -> torch.Size:
        return torch.Size([self.backbone.map_shape[0], self.settings.patches, 1])

    @property
    def encoding(self) -> tuple[object, ...]:
        return (*super().encoding, self.settings.patches, self.settings.patch_size)

    def encode(self, images: Tensor) -> Tensor:
        """An image's own pixels choose its crops, so the same image always gives the same nodes."""
        checksums = (images * 255).round().long().sum((1, 2, 3))
        crops = self.crops[checksums % len(self.crops)]
        size = self.settings.patch_size or images.shape[-1]
        patches = warp(images, crops, size).flatten(0, 1)
        nodes = pooled(super().encode(patches))
        return nodes.view(-1, self.settings.patches, 1, nodes.shape[-1]).permute(0, 3, 1, 2)


def _random_crops(sets: int, patches: int) -> Tensor:
    """[sets, patches, 2, 3] maps for `warp`: random resized crops, half of them mirrored."""
    noise = torch.rand(5, sets, patches, generator=torch.Generator().manual_seed(0))
    side = (_LEAST_AREA + (1 - _LEAST_AREA) * noise[0]).sqrt()
    stretch, x, y, mirror = 2 * noise[1:] - 1
    stretch = (stretch * math.log(_WIDEST_ASPECT) / 2).exp()
    width, height = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1)
    zero = torch.zeros_like(side)
    columns = [width.copysign(mirror), zero, x * (1 - width), zero, height, y * (1 - height)]
    return torch.stack(columns, dim=-1).view(sets, patches, 2, 3)

"""MAML (Finn, Abbeel and Levine 2017): weights from which a few steps on the support suffice.

Its features are the images. Queries are normalised with the support's statistics: with their own,
they would inform each other. The inner steps use `autograd.grad`, which DDP does not see.
"""

from functools import partial
from typing import Literal, NamedTuple, cast

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.episodes import ABSENT
from fsl.limits import Width
from fsl.models.backbones.first_block import moments_after
from fsl.models.backbones.layers import Moments, NormalisedConvolution, gain_and_shift
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import full_precision, widen


class MamlSettings(MethodSettings):
    method: Literal["maml"] = "maml"
    global_weight: float = Field(0.0, ge=0, le=0)
    """It has no feature map that is the same in every task."""
    order: Literal[1, 2] = 2
    """The first order takes the inner steps' gradients for constants."""
    inner_steps: Width = 5
    inner_rate: PositiveFloat = 0.01
    classifier_rate: float = Field(1.0, ge=0)
    """The classifier's share of the outer rate. No slot is special, so it mostly gathers noise."""

    @field_validator("backbone")
    @classmethod
    def _is_conv4(cls, name: str) -> str:
        if not name.startswith("conv4"):
            raise ValueError("maml runs only on conv4 and conv4-pooled-twice")
        return name

    @property
    def tied_to_way(self) -> bool:
        return True


class Learner(NamedTuple):
    weights: list[Tensor]
    statistics: list[Moments]
    """The support's, in each layer."""


class Maml(Method):
    settings: MamlSettings
    keeps_images = True

    def __init__(self, settings: MamlSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.classifier = nn.Linear(self.backbone.map_shape.numel(), dimensions.way)
        # The order of the classes is arbitrary, so no slot should start with a preference.
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    @property
    def fewest_classes(self) -> int:
        # Repeats would teach it that one image has several labels. Spare outputs are left unused.
        return 2

    def rate_factors(self) -> dict[str, float]:
        return {"classifier": self.settings.classifier_rate}

    def encode(self, images: Tensor) -> Tensor:
        return images

    def project(self, maps: Tensor) -> Tensor:
        return maps

    def vectors(self, features: Tensor) -> Tensor:
        """With the batch statistics that the backbone started with, as MAML keeps none."""
        return widen(self.backbone(features)).flatten(1)

    def adapt(self, support: Tensor, labels: Tensor, way: int) -> list[Learner]:
        return [self._learn(images, labels[i], way) for i, images in enumerate(support)]

    def score(self, task: list[Learner], queries: Tensor) -> Tensor:
        normalised = self.backbone.normalised
        return torch.stack(
            [self._logits(learner, normalised(queries[i])) for i, learner in enumerate(task)]
        )

    def _learn(self, images: Tensor, labels: Tensor, way: int) -> Learner:
        settings, is_training = self.settings, torch.is_grad_enabled() and self.training
        if not self.training:
            images, labels = images[labels != ABSENT], labels[labels != ABSENT]
        # Every class counts the same, however many images it has.
        shares = 1 / (labels[:, None] == labels).sum(1).to(self.classifier.bias.dtype) / way
        images = self.backbone.normalised(images)
        patches = self._patch_moments(images)
        outputs = (part[:way] for part in self.classifier.parameters())
        weights: list[Tensor] = [*self.backbone.parameters(), *outputs]
        for _ in range(settings.inner_steps):
            with torch.enable_grad():
                if not is_training:
                    weights = [weight.detach().requires_grad_() for weight in weights]
                logits = self._logits(Learner(weights, []), images, patches)
                loss = (shares * functional.cross_entropy(logits, labels, reduction="none")).sum()
                through = is_training and settings.order == 2
                gradients = torch.autograd.grad(loss, weights, create_graph=through)
            weights = [w - settings.inner_rate * g for w, g in zip(weights, gradients, strict=True)]
        learner = Learner(weights, [])
        self._logits(learner, images, patches)
        return learner

    def _patch_moments(self, images: Tensor) -> Moments:
        """The covariance and mean of what the first convolution reads, which no step changes."""
        padding = self.backbone.get_submodule("layers.0.conv").padding
        patches = functional.unfold(images, 3, padding=cast(tuple[int, int], padding))
        mean = patches.mean((0, 2))
        centred = patches - mean[:, None]
        with full_precision(images):
            return (centred @ centred.mT).mean(0) / patches.shape[2], mean

    def _logits(self, learner: Learner, maps: Tensor, patches: Moments | None = None) -> Tensor:
        """For normalised images. With their `patches`, the learner is given their statistics."""
        weights, depth = iter(learner.weights), 0
        for layer in self.backbone.layers:
            if not isinstance(layer, NormalisedConvolution):
                maps = layer(maps)
                continue
            kernel, scale, bias = next(weights), next(weights), next(weights)
            convolve, plain = partial(functional.conv2d, maps, padding=layer.conv.padding), None
            if patches and depth > 0:
                plain = widen(convolve(kernel))
                learner.statistics.append(_moments(plain))
            elif patches:
                learner.statistics.append(moments_after(kernel.flatten(1), patches))
            gain, shift = gain_and_shift(scale, bias, learner.statistics[depth], layer.norm.eps)
            depth += 1
            if plain is None:
                # Statistics that are known beforehand fold in, which spares the largest maps.
                maps = convolve(kernel * gain.view(-1, 1, 1, 1), shift)
            else:
                maps = plain * gain[:, None, None] + shift[:, None, None]
        with full_precision(maps):
            return functional.linear(widen(maps).flatten(1), *weights)


def _moments(maps: Tensor) -> Moments:
    """Several times faster than var_mean, whose loop on a CPU is not vectorised."""
    mean = maps.mean((0, 2, 3))
    return (maps - mean[:, None, None]).square().mean((0, 2, 3)), mean

"""MAML (Finn, Abbeel and Levine 2017): weights from which a few steps on the support suffice.

Its features are the images. Queries are normalised with the support's statistics: with their own,
they would inform each other. The inner steps use `autograd.grad`, which DDP does not see.
"""

from functools import partial
from typing import Literal, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.episodes import ABSENT
from fsl.models.backbones.layers import NormalisedConvolution
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.precision import full_precision, widen


class MamlSettings(MethodSettings):
    method: Literal["maml"] = "maml"
    order: Literal[1, 2] = 2
    """The first order takes the inner steps' gradients for constants."""
    inner_steps: PositiveInt = 5
    inner_rate: PositiveFloat = 0.01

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
    statistics: list[tuple[Tensor, Tensor]]
    """The support's variance and mean in each layer."""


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
        return torch.stack([self._logits(learner, queries[i]) for i, learner in enumerate(task)])

    def _learn(self, images: Tensor, labels: Tensor, way: int) -> Learner:
        settings, is_training = self.settings, torch.is_grad_enabled() and self.training
        if not self.training:
            images, labels = images[labels != ABSENT], labels[labels != ABSENT]
        # Every class counts the same, however many images it has.
        shares = 1 / (labels[:, None] == labels).sum(1).to(self.classifier.bias.dtype) / way
        outputs = (part[:way] for part in self.classifier.parameters())
        weights: list[Tensor] = [*self.backbone.parameters(), *outputs]
        for _ in range(settings.inner_steps):
            with torch.enable_grad():
                if not is_training:
                    weights = [weight.detach().requires_grad_() for weight in weights]
                logits = self._logits(Learner(weights, []), images)
                loss = (shares * functional.cross_entropy(logits, labels, reduction="none")).sum()
                through = is_training and settings.order == 2
                gradients = torch.autograd.grad(loss, weights, create_graph=through)
            weights = [w - settings.inner_rate * g for w, g in zip(weights, gradients, strict=True)]
        learner = Learner(weights, [])
        self._logits(learner, images)
        return learner

    def _logits(self, learner: Learner, images: Tensor) -> Tensor:
        """A learner without statistics is given those of `images`."""
        weights, given = iter(learner.weights), iter(list(learner.statistics))
        maps = self.backbone.normalised(images)
        for layer in self.backbone.layers:
            if not isinstance(layer, NormalisedConvolution):
                maps = layer(maps)
                continue
            kernel, scale, bias = next(weights), next(weights), next(weights)
            convolve = partial(functional.conv2d, maps, padding=layer.conv.padding)
            if is_support := (statistics := next(given, None)) is None:
                maps = widen(convolve(kernel))
                statistics = torch.var_mean(maps, (0, 2, 3), correction=0)
                learner.statistics.append(statistics)
            gain = scale * (statistics[0] + layer.norm.eps).rsqrt()
            shift = bias - gain * statistics[1]
            if is_support:
                maps = torch.addcmul(shift[:, None, None], maps, gain[:, None, None])
            else:
                # Known statistics fold into the kernel, which spares the queries' largest maps.
                maps = convolve(kernel * gain.view(-1, 1, 1, 1), shift)
        maps = widen(maps)
        with full_precision(maps):
            return functional.linear(maps.flatten(1), *weights)

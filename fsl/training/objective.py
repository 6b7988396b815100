"""From a batch to its loss: the module that DDP wraps."""

import hashlib
from typing import Self

from torch import Tensor, nn

from fsl.data.augment import to_images
from fsl.data.loader import Batch, BatchPlan
from fsl.data.pool import Transform
from fsl.models.methods.base import Method
from fsl.models.saving import serialised


class Objective(nn.Module):
    """`model` is what is trained and checkpointed. A subclass's `forward(batch)` gives the loss."""

    def __init__(self, model: nn.Module, plan: BatchPlan) -> None:
        super().__init__()
        self.model, self.plan = model, plan

    def rate_factors(self) -> dict[str, float]:
        """The model's parts that learn at a multiple of the stage's rate."""
        return {}

    def encoder(self) -> Transform | None:
        """From pixels to what batches are drawn from. None if they are drawn from the pixels."""
        return None

    def pool_key(self) -> object:
        """Equal for two objectives whose `encoder` is the same."""
        return None

    def augmented(self, batch: Batch) -> Tensor:
        return self.plan.augmentation.apply(batch.items, batch.augmentation, self.plan.image_size)


class MethodObjective(Objective):
    model: Method

    def __init__(self, model: Method, plan: BatchPlan, frozen: bool = False) -> None:
        super().__init__(model, plan)
        self.frozen = frozen
        model.backbone.set_trainable(not frozen)
        self.train()

    def train(self, mode: bool = True) -> Self:
        # Never switched on, even for a moment: another thread may be loading a window through it.
        for part in self.model.children():
            part.train(mode and not (self.frozen and part is self.model.backbone))
        self.training = self.model.training = mode
        return self

    def rate_factors(self) -> dict[str, float]:
        return self.model.rate_factors()

    def pool_key(self) -> object:
        if not self.frozen:
            return None
        weights = hashlib.sha256(serialised(self.model.backbone)).digest()
        return self.model.settings.backbone, weights, self.model.encoding

    def encoder(self) -> Transform | None:
        return (lambda pixels: self.model.encode(to_images(pixels))) if self.frozen else None

    def embed(self, items: Tensor) -> Tensor:
        """A pool's items, without augmentation."""
        return self.model.project(items) if self.frozen else self.model.embed(to_images(items))

    def forward(self, batch: Batch) -> Tensor:
        maps = batch.items if self.frozen else self.model.encode(self.augmented(batch))
        return self.model.training_loss(maps, batch.episodes)

"""From a batch to its loss: the module that DDP wraps."""

from typing import Self

from torch import Tensor, nn

from fsl.data.augment import to_images
from fsl.data.feed import Batch, BatchPlan
from fsl.data.pool import Pool
from fsl.hardware import Hardware
from fsl.models.methods.base import Method


class Objective(nn.Module):
    def __init__(self, method: Method, plan: BatchPlan, frozen: bool = False) -> None:
        super().__init__()
        self.method, self.plan, self.frozen = method, plan, frozen
        method.backbone.requires_grad_(not frozen)
        self.train()

    def train(self, mode: bool = True) -> Self:
        # Never switched on, even for a moment: another thread may be loading a window through it.
        for part in self.method.children():
            part.train(mode and not (self.frozen and part is self.method.backbone))
        self.training = self.method.training = mode
        return self

    def pool_of(self, pixels: Pool, hardware: Hardware) -> Pool:
        """What batches are drawn from: behind a frozen backbone, its maps."""
        if not self.frozen:
            return pixels
        return pixels.transformed(lambda part: self.method.backbone(to_images(part)), hardware)

    def embed(self, items: Tensor) -> Tensor:
        """A pool's items, without augmentation."""
        return self.method.project(items) if self.frozen else self.method.embed(to_images(items))

    def forward(self, batch: Batch) -> Tensor:
        if self.frozen:
            features = self.embed(batch.items)
        else:
            images = self.plan.augmentation.apply(
                batch.items, batch.augmentation, self.plan.image_size
            )
            features = self.method.embed(images)
        loss: Tensor = self.method(features, batch.episodes)
        return loss

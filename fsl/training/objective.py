"""From a batch to its loss: the module that DDP wraps."""

import copy

from torch import Tensor, nn

from fsl.data.augment import to_images
from fsl.data.feed import Batch, BatchPlan
from fsl.data.pool import Transform
from fsl.models.methods.base import Method


class Objective(nn.Module):
    def __init__(self, method: Method, plan: BatchPlan, frozen: bool = False) -> None:
        super().__init__()
        self.method, self.plan, self.frozen = method, plan, frozen
        method.backbone.requires_grad_(not frozen)

    def frozen_backbone(self) -> Transform:
        """Pixels to the maps that pools then hold. A copy, as another thread loads windows."""
        backbone = copy.deepcopy(self.method.backbone).eval()
        return lambda pixels: backbone(to_images(pixels))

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

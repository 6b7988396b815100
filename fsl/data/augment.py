"""Augmentation of a whole batch on its device, with a separate draw for each image."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fsl.records import Settings


class Augmentation(Settings):
    flip: bool = True
    shift: float = Field(0.1, ge=0, le=0.5)
    """The largest move, as a share of the side."""
    min_side: float = Field(1.0, gt=0, le=1)
    """The smallest crop, as a share of the side."""
    rotate: float = Field(0.0, ge=0, le=180)
    """The largest turn, in degrees."""
    colour: float = Field(0.0, ge=0, lt=1)
    """The largest relative change of brightness, contrast and saturation."""

    def draw(self, generator: np.random.Generator, count: int, size: int) -> NDArray[np.float32]:
        """[count, 9]: a 2×3 map from output to input coordinates, and three colour factors."""
        noise = generator.uniform(-1, 1, (8, count))
        side = 1 - (1 - self.min_side) * (noise[0] + 1) / 2
        mirror = np.where(self.flip & (noise[1] < 0), -1, 1)
        angle = math.radians(self.rotate) * noise[2]
        cos, sin = side * np.cos(angle), side * np.sin(angle)
        # Whole pixels, so that a plain shift does not blur. The coordinates span 2.
        x, y = np.round((self.shift + (1 - side) / 2) * size * noise[3:5]) * 2 / size
        columns = [mirror * cos, -sin, x, mirror * sin, cos, y, *(1 + self.colour * noise[5:])]
        return np.stack(columns, axis=1).astype(np.float32)

    def apply(self, pixels: Tensor, draws: Tensor, size: int) -> Tensor:
        """[B, H, W, 3] uint8 to [B, 3, size, size] floats from 0 to 1."""
        steps = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
        maps = draws[:, :6].reshape(-1, 1, 1, 2, 3)
        # Not affine_grid, whose matrix product autocast would round to bfloat16.
        grid = maps[..., 0] * steps[:, None] + (maps[..., 1] * steps[:, None, None] + maps[..., 2])
        images = functional.grid_sample(
            to_images(pixels), grid, padding_mode="reflection", align_corners=False
        )
        if self.colour:
            brightness, contrast, saturation = draws[:, 6:, None, None, None].unbind(1)
            images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
            images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
            images = (images * brightness).clamp(0, 1)
        return images


def to_images(pixels: Tensor) -> Tensor:
    """[B, H, W, 3] uint8 to [B, 3, H, W] floats from 0 to 1, still channels-last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255

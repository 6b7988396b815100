"""Augmentation of a whole batch on its device, with a separate draw for each image."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fsl.records import Settings

_BOX_AREAS, _WIDEST_BOX, _GREY = (0.02, 0.4), 3.3, 0.45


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
    box: float = Field(0.0, ge=0, le=1)
    """The chance that a box of 2 to 40% of the area is painted grey."""

    def draw(self, generator: np.random.Generator, count: int, size: int) -> NDArray[np.float32]:
        """A row an image: a 2×3 map from output to input, three colour factors, and any box."""
        noise = generator.uniform(-1, 1, (8, count))
        side = 1 - (1 - self.min_side) * (noise[0] + 1) / 2
        mirror = np.where(self.flip & (noise[1] < 0), -1, 1)
        angle = math.radians(self.rotate) * noise[2]
        cos, sin = side * np.cos(angle), side * np.sin(angle)
        # Whole pixels, so that a plain shift does not blur. The coordinates span 2.
        x, y = np.round((self.shift + (1 - side) / 2) * size * noise[3:5]) * 2 / size
        columns = [mirror * cos, -sin, x, mirror * sin, cos, y, *(1 + self.colour * noise[5:])]
        if self.box:
            columns.extend(self._draw_boxes(generator, count))
        return np.stack(columns, axis=1).astype(np.float32)

    def apply(self, pixels: Tensor, draws: Tensor, size: int) -> Tensor:
        """[B, H, W, 3] uint8 to [B, 3, size, size] floats from 0 to 1."""
        images = warp(to_images(pixels), draws[:, :6].reshape(-1, 1, 2, 3), size)[:, 0]
        if self.colour:
            brightness, contrast, saturation = draws[:, 6:9, None, None, None].unbind(1)
            images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
            images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
            images = (images * brightness).clamp(0, 1)
        if self.box:
            offsets = _centres(size, images.device) - draws[:, 9:11, None]
            across, down = (offsets.abs() < draws[:, 11:13, None]).unbind(1)
            images = images.masked_fill((down[:, :, None] & across[:, None])[:, None], _GREY)
        return images

    def _draw_boxes(self, generator: np.random.Generator, count: int) -> NDArray[np.float64]:
        """[4, count]: the centre's x and y, and half the width and height. Zero for no box."""
        area = generator.uniform(*_BOX_AREAS, count) * (generator.random(count) < self.box)
        aspect = _WIDEST_BOX ** generator.uniform(-1, 1, count)
        halves = np.sqrt([area * aspect, area / aspect]).clip(max=1)
        return np.concatenate([generator.uniform(-1, 1, (2, count)) * (1 - halves), halves])


def warp(images: Tensor, maps: Tensor, size: int) -> Tensor:
    """V views of [B, 3, H, W] images by their [B, V, 2, 3] maps, as [B, V, 3, size, size]."""
    steps, maps = _centres(size, images.device), maps[:, :, None, None]
    # Not affine_grid, whose matrix product autocast would round to bfloat16.
    grid = maps[..., 0] * steps[:, None] + (maps[..., 1] * steps[:, None, None] + maps[..., 2])
    views = functional.grid_sample(
        images, grid.flatten(1, 2), padding_mode="reflection", align_corners=False
    )
    return torch.unflatten(views, 2, (-1, size)).transpose(1, 2)


def _centres(size: int, device: torch.device) -> Tensor:
    """Of the pixels along a side that runs from -1 to 1."""
    return (2 * torch.arange(size, device=device) + 1) / size - 1


def to_images(pixels: Tensor) -> Tensor:
    """[B, H, W, 3] uint8 to [B, 3, H, W] floats from 0 to 1, still channels-last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255

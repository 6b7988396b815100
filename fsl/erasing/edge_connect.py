"""EdgeConnect (Nazeri et al. 2019): one network completes the edges, and another colours them in.

Images are [n, 3, H, W] from 0 to 1. Holes and edges are [n, 1, H, W], and 1 where there is one.
"""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.augment import to_images
from fsl.erasing.inpainters import Inpainter, Masks, Pixels
from fsl.errors import UsageError
from fsl.hardware import Hardware
from fsl.models.precision import widen
from fsl.models.saving import load_weights, save_weights
from fsl.records import Record
from fsl.storage import Location

CARD, WEIGHTS = "inpainter.json", "inpainter.safetensors"

_BLOCKS = 8
_CANNY_SIGMA, _CANNY_THRESHOLDS = 2, (25, 51)


def grey(images: Tensor) -> Tensor:
    return 0.2125 * images[:, :1] + 0.7154 * images[:, 1:2] + 0.0721 * images[:, 2:]


def canny(greys: Tensor, known: Tensor) -> Tensor:
    """The edges among the known pixels. Only those are smoothed, so a hole's rim is no edge."""
    found = []
    for image, weight in zip(greys[:, 0].cpu().numpy(), known[:, 0].cpu().numpy(), strict=True):
        total, share = (cv2.GaussianBlur(a, (0, 0), _CANNY_SIGMA) for a in (image * weight, weight))
        smooth = (255 * total / np.maximum(share, 1e-6)).round().astype(np.uint8)
        found.append(cv2.Canny(smooth, *_CANNY_THRESHOLDS, L2gradient=True) > 0)
    return torch.from_numpy(np.stack(found)[:, None]).to(known) * known


class _InstanceNorm(nn.GroupNorm):
    """Two changes of layout cost less than torch's channels-last kernel on narrow maps."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.contiguous()).contiguous(memory_format=torch.channels_last)


def _normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, _InstanceNorm(convolution.out_channels, convolution.out_channels)]


class _DilatedBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_normalised(nn.Conv2d(width, width, 3, padding=2, dilation=2, bias=False)),
            nn.ReLU(inplace=True),
            *_normalised(nn.Conv2d(width, width, 3, padding=1, bias=False)),
        )

    def forward(self, maps: Tensor) -> Tensor:
        total: Tensor = maps + self.residual(maps)
        return total


class _Generator(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()

        def layer(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [*_normalised(convolution), nn.ReLU(inplace=True)]

        self.layers = nn.Sequential(
            *layer(nn.Conv2d(inputs, width, 7, padding=3, bias=False)),
            *layer(nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False)),
            *layer(nn.Conv2d(2 * width, 4 * width, 4, 2, 1, bias=False)),
            *(_DilatedBlock(4 * width) for _ in range(_BLOCKS)),
            *layer(nn.ConvTranspose2d(4 * width, 2 * width, 4, 2, 1, bias=False)),
            *layer(nn.ConvTranspose2d(2 * width, width, 4, 2, 1, bias=False)),
            nn.Conv2d(width, outputs, 7, padding=3),
        ).to(memory_format=torch.channels_last)

    def forward(self, *planes: Tensor) -> Tensor:
        size = planes[0].shape[-1]
        # Two halvings are undone exactly only from a multiple of 4.
        inputs = functional.pad(torch.cat(planes, dim=1), (0, -size % 4, 0, -size % 4))
        outputs = self.layers(inputs.contiguous(memory_format=torch.channels_last))
        return widen(outputs[..., :size, :size])


class EdgeConnect(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.edges, self.colours = _Generator(3, 1, width), _Generator(5, 3, width)

    def forward(self, images: Tensor, holes: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted edges and image, inside the holes and out, from the pixels outside."""
        known = 1 - holes
        area = known.sum((2, 3), keepdim=True).clamp(min=1)
        # Instance norm forgets an image's overall colour, so the networks work relative to it.
        colour = (images * known).sum((2, 3), keepdim=True) / area
        relative = (images - colour) * known
        seen = canny(grey(images), known)
        edges = self.edges(grey(relative), seen, holes).sigmoid()
        return edges, colour + self.colours(relative, seen + edges.detach() * holes, holes)

    def as_inpainter(self, hardware: Hardware) -> Inpainter:
        self.to(hardware.device).eval()

        @torch.no_grad()
        def fill(pixels: Pixels, masks: Masks) -> Pixels:
            images = to_images(torch.from_numpy(pixels).to(hardware.device))
            with hardware.autocast():
                _, filled = self(images, torch.from_numpy(masks[:, None]).to(images))
            result: Pixels = (255 * filled.clamp(0, 1)).round().byte().cpu().numpy()
            return result.transpose(0, 2, 3, 1)

        return fill


class InpainterCard(Record):
    width: int
    weights_sha256: str


def save_inpainter(network: EdgeConnect, folder: Location) -> None:
    sha256 = save_weights(network, folder / WEIGHTS)
    InpainterCard(width=network.width, weights_sha256=sha256).store(folder / CARD)


def read_inpainter_card(folder: Location) -> InpainterCard:
    card = InpainterCard.load(folder / CARD)
    if card is None:
        raise UsageError(f"{folder / CARD} is missing. Train the inpainter again with --fresh.")
    return card


def load_inpainter(folder: Location) -> EdgeConnect:
    card = read_inpainter_card(folder)
    network = EdgeConnect(card.width)
    load_weights(network, folder / WEIGHTS, card.weights_sha256)
    return network

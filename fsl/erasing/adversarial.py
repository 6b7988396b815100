"""EdgeConnect's training, on base images and the holes that the classifier would cut in them.

The generators and their critics step together: one loss, in which each side's terms hold the
other side still. So the one loop trains them, with one optimiser.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from fsl.data.loader import Batch, BatchPlan
from fsl.erasing import masks
from fsl.erasing.edge_connect import EdgeConnect, canny, grey
from fsl.models.methods.base import Method
from fsl.models.precision import full_precision, widen
from fsl.training.objective import Objective

RANKS = 8
"""The inpainter practises on the holes of this many first ranks."""

_CRITICS_RATE = 0.1
_MATCHING, _COLOUR_ADVERSARIAL, _PERCEPTUAL, _STYLE = 10.0, 0.1, 0.1, 250.0


class _Critic(nn.Module):
    """A patch discriminator. Returns its layers' maps, of which the last says what looks real."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widths = pairwise((inputs, width, 2 * width, 4 * width, 8 * width, 1))
        # A 3×3 kernel at stride 1 keeps the map, so that small images work too.
        self.layers = nn.ModuleList(
            spectral_norm(nn.Conv2d(*pair, kernel, stride, padding=1, bias=False))
            for pair, (kernel, stride) in zip(widths, [(4, 2)] * 3 + [(3, 1)] * 2, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.layers[0](images.contiguous(memory_format=torch.channels_last))]
        for layer in self.layers[1:]:
            maps.append(layer(functional.leaky_relu(maps[-1], 0.2)))
        return maps


def _contest(critic: nn.Module, real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The critic's loss, and the generator's adversarial and feature-matching losses."""
    seen = [maps.chunk(2) for maps in critic(torch.cat([real, fake.detach()]))]
    on_real, on_fake = map(widen, seen[-1])
    critics = (functional.softplus(-on_real).mean() + functional.softplus(on_fake).mean()) / 2
    still = {name: weight.detach() for name, weight in critic.named_parameters()}
    judged = functional_call(critic, still, fake)
    pairs = zip(judged, seen, strict=True)
    matching = torch.stack([_distance(ours, theirs.detach()) for ours, (theirs, _) in pairs])
    return critics, functional.softplus(-widen(judged[-1])).mean(), matching.sum()


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return widen((first - second).abs().mean())


def _gram(maps: Tensor) -> Tensor:
    with full_precision(maps):
        rows = widen(maps).flatten(2)
        return rows @ rows.mT / rows[0].numel()


class Contestants(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.generators = EdgeConnect(width)
        self.critics = nn.ModuleList([_Critic(2, width), _Critic(3, width)])


class InpaintingObjective(Objective):
    """The classifier, which has seen only base classes, also gives the perceptual features."""

    model: Contestants

    def __init__(self, model: Contestants, classifier: Method, plan: BatchPlan) -> None:
        super().__init__(model, plan)
        self.classifier = classifier.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        self.model.train(mode)
        return self

    def rate_factors(self) -> dict[str, float]:
        return {"critics": _CRITICS_RATE}

    def forward(self, batch: Batch) -> Tensor:
        images, pyramid = self.augmented(batch), self.classifier.backbone.pyramid
        levels = pyramid(images)
        maps = masks.activations(self.classifier, levels[-1], RANKS)
        # The images come in random order, so their places serve as random ranks.
        places = torch.arange(len(maps), device=maps.device)
        holes = masks.holes(maps[places, places % maps.shape[1], None], images.shape[-1]).float()
        edges, filled = self.model.generators(images, holes)

        greys = grey(images)
        true_edges = canny(greys, torch.ones_like(holes))
        edge_critics, edge_adversarial, matching = _contest(
            self.model.critics[0], torch.cat([greys, true_edges], 1), torch.cat([greys, edges], 1)
        )
        # Only what is kept is judged: a narrow network has no capacity to spare for the rest.
        copies = torch.lerp(images, filled, holes)
        colour_critics, colour_adversarial, _ = _contest(self.model.critics[1], images, copies)
        colour = _distance(copies, images) / holes.mean().clamp(min=1e-6)
        colour = colour + _COLOUR_ADVERSARIAL * colour_adversarial
        for ours, theirs in zip(pyramid(copies), levels, strict=True):
            colour = colour + _PERCEPTUAL * _distance(ours, theirs)
            colour = colour + _STYLE * _distance(_gram(ours), _gram(theirs))
        return edge_adversarial + _MATCHING * matching + colour + edge_critics + colour_critics

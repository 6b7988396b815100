"""The user's own `torch.nn.Module` as a backbone."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fsl.errors import UsageError, first_line
from fsl.models.users import users_object


class Facts(NamedTuple):
    has_weights: bool
    """Whether its constructor loads trained ones for most layers, and does not draw them."""
    loads_any: bool
    image_size: int | None


class UsersMaps(nn.Module):
    """A vector becomes a map of one position."""

    def __init__(self, name: str, image_size: int) -> None:
        super().__init__()
        self.name, self.network = name, _built(name, _maker(name))
        self._image_size = image_size
        self._unfrozen = [weight for weight in self.parameters() if weight.requires_grad]

    def forward(self, images: Tensor) -> Tensor:
        # In torch's usual layout, as a `view` fails on any other.
        maps = self.network(images.contiguous())
        is_tensor = isinstance(maps, Tensor)
        if not (is_tensor and maps.ndim in (2, 4) and maps.shape[0] == images.shape[0]):
            found = list(maps.shape) if is_tensor else f"a {type(maps).__name__}"
            raise UsageError(
                f"{self.name} makes {found} of images of {list(images.shape)}. A backbone makes "
                "one tensor: [images, channels, height, width], or [images, features]."
            )
        result: Tensor = maps if maps.ndim == 4 else maps[..., None, None]
        return result

    @torch.no_grad()
    def checked_map_shape(self) -> torch.Size:
        side = self._image_size
        try:
            # It takes two to show that it gives a row for each image.
            maps: Tensor = self.eval()(torch.zeros(2, 3, side, side))
        except (RuntimeError, ValueError, AssertionError) as error:
            raise UsageError(
                f"{self.name} fails on images of {side} px: {first_line(error)}. If it reads "
                "another size, set image_size."
            ) from error
        return maps.shape[1:]

    def trainable_weights(self, device: torch.device) -> list[nn.Parameter]:
        """Not those that it freezes, nor those that it never uses, such as an old classifier's."""
        weights, was_training = self._unfrozen, self.training
        for weight in weights:
            weight.requires_grad_()
        with torch.enable_grad():
            images = torch.zeros(2, 3, self._image_size, self._image_size, device=device)
            output = self.eval()(images).sum()
        self.train(was_training)
        if not (weights and output.requires_grad):
            return []
        slopes = torch.autograd.grad(output, weights, allow_unused=True)
        return [weight for weight, slope in zip(weights, slopes, strict=True) if slope is not None]


def facts_of(name: str) -> Facts:
    """Raises ValueError if there is no such backbone."""
    return _facts(name, _maker(name))


@functools.cache
def _facts(name: str, maker: Callable[[], object]) -> Facts:
    # Drawn weights differ between two builds, and loaded ones do not.
    with torch.random.fork_rng(devices=[]):
        first, second = _built(name, maker), _built(name, maker)
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    # Zeros and identities are neither.
    layers = [torch.equal(a, b) for a, b in pairs if a.ndim > 1 and not a.equal(a.round())]
    return Facts(2 * sum(layers) >= len(layers), any(layers), getattr(first, "image_size", None))


def _maker(name: str) -> Callable[[], object]:
    if (maker := users_object(name)) is None:
        raise ValueError("{} has nothing called {}".format(*name.split(":")))
    if isinstance(maker, nn.Module) or not callable(maker):
        raise ValueError(f"{name} must be a subclass of torch.nn.Module, or a function for one")
    return maker


def _built(name: str, maker: Callable[[], object]) -> nn.Module:
    try:
        network = maker()
    except (TypeError, OSError) as error:
        raise UsageError(f"Cannot build {name}, with no arguments: {first_line(error)}.") from error
    if not isinstance(network, nn.Module):
        raise UsageError(f"{name}() gives a {type(network).__name__}, and not a torch.nn.Module.")
    return network

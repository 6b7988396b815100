"""Images of more than 8 bits, and the range of their values that becomes black to white."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
Ranges = dict[str, Range]
"""A data set's values of black and white, for `integer` images and for `float` ones."""

# A hot pixel does not set the range.
_PERCENTILES = (0.1, 99.9)
# What maps and scans hold where there is no measurement, besides NaN.
_NO_DATA, _LARGEST = -9999, 1e30
_FEWEST_LEVELS = 2


class Extent(NamedTuple):
    kind: str
    low: float
    high: float


class DeepImage(NamedTuple):
    values: NDArray[Any]
    """[H, W], or [H, W, 3]."""
    alpha: NDArray[np.uint8] | None = None

    def extent(self) -> Extent:
        known = self.values[self._is_known()]
        low, high = np.percentile(known, _PERCENTILES) if known.size else (0, 0)
        if low == high and known.size:
            # A small object on an even ground.
            low, high = known.min(), known.max()
        return Extent(
            "float" if self.values.dtype.kind == "f" else "integer", float(low), float(high)
        )

    def pixels(self, ranges: Mapping[str, Range]) -> NDArray[np.uint8]:
        """By its data set's range, or by its own if that would leave it black or white."""
        own = self.extent()
        black, white = ranges.get(own.kind) or _range(own)
        top = (own.high - black) / (white - black)
        if not _FEWEST_LEVELS / 256 <= top <= 2:
            black, white = _range(own)
        values = np.where(self._is_known(), self.values, black).astype(np.float64)
        pixels: NDArray[np.uint8] = (
            ((values - black) * 256 / (white - black)).clip(0, 255).astype(np.uint8)
        )
        return pixels if self.alpha is None else np.dstack([pixels, self.alpha])

    def _is_known(self) -> NDArray[np.bool_]:
        known: NDArray[np.bool_] = (np.abs(self.values) < _LARGEST) & (self.values != _NO_DATA)
        return known


def ranges_of(extents: Iterable[Extent]) -> Ranges:
    """One for each kind, so that a dim image stays dimmer than a bright one."""
    widest: dict[str, Extent] = {}
    for kind, low, high in extents:
        so_far = widest.get(kind, Extent(kind, low, high))
        widest[kind] = Extent(kind, min(so_far.low, low), max(so_far.high, high))
    return {kind: _range(extent) for kind, extent in widest.items()}


def _range(extent: Extent) -> Range:
    """Its width is a power of two, so that a few more images seldom change it."""
    kind, low, high = extent
    if low < 0 or high * 0.75 < low < high:
        # Such as heights below the sea, or temperatures in kelvins.
        return low, low + 2.0 ** math.ceil(math.log2(high - low or 1))
    if kind == "float":
        return 0.0, 2.0 ** math.ceil(math.log2(high or 1))
    # Cameras have 8, 10, 12, 14 or 16 bits.
    return 0.0, 4.0 ** max(1, math.ceil(int(high).bit_length() / 2))

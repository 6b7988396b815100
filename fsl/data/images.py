"""A picture as a shard stores it, and as a model sees it."""

import io
import sys
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field

from fsl.data.decoding import Decoded, UnreadableImageError, decode
from fsl.data.depth import Range, Ranges
from fsl.data.metadata import JPEG
from fsl.errors import UsageError
from fsl.records import Settings

Framing = Literal["whole", "centre"]
"""How a picture becomes a square: all of it is squeezed into one, or its centre is cut out."""

# A JPEG holds no side of over 65,500 pixels.
_LONGEST_SIDE = 16_384


class Preprocessing(Settings):
    """How a model reads a file, before it is normalised. The defaults are those of format 1."""

    framing: Framing = "centre"
    colour_profiles: bool = False
    ranges: Ranges = Field(default_factory=lambda: {"integer": (0.0, 65536.0)})


def refuse_unreadable(reasons: Mapping[str, str], option: str, where: str = "") -> None:
    if reasons:
        listing = "".join(f"\n  {name}: {why}" for name, why in sorted(reasons.items()))
        raise UsageError(
            f"Cannot read {len(reasons)} image(s){where}:{listing}\n"
            f"Mend or remove them, or leave them out with `{option}`."
        )


class Edit(NamedTuple):
    """What a data set asks to be done to a file."""

    box: Sequence[int] | None = None
    """Left, top, right and bottom."""
    degrees: int = 0
    """Anticlockwise."""

    def apply(self, picture: Image.Image) -> Image.Image:
        if self.box:
            # Some published boxes reach over the edge.
            left, top, right, bottom = np.clip(self.box, 0, picture.size * 2).tolist()
            if left >= right or top >= bottom:
                raise UnreadableImageError("its box holds none of it")
            picture = picture.crop((left, top, right, bottom))
        return picture.rotate(self.degrees, expand=True) if self.degrees else picture

    def decode(self, content: bytes, shorter_side: int) -> Decoded:
        # A box is in the file's own pixels.
        return decode(content, sys.maxsize if self.box else shorter_side)


def for_shard(
    content: bytes,
    decoded: Decoded,
    shorter_side: int,
    ranges: Mapping[str, Range],
    edit: Edit = Edit(),
) -> tuple[bytes, Image.Image]:
    """A JPEG or PNG that any reader shows aright, and its picture. A small, plain one is kept."""
    picture = edit.apply(decoded.picture(ranges))
    scale = min(shorter_side / min(picture.size), _LONGEST_SIDE / max(picture.size))
    is_as_stored = picture is decoded.image and decoded.format in ("JPEG", "PNG")
    picture = _with_levels(picture)
    if is_as_stored and scale >= 1:
        return content, picture
    if scale < 1:
        width, height = (max(1, round(side * scale)) for side in picture.size)
        picture = picture.resize((width, height), Image.Resampling.LANCZOS)
    # Pillow would write the profile again, which has been applied.
    encoded, picture = io.BytesIO(), picture.copy()
    picture.info = {}
    if scale < 1 or content.startswith(JPEG):
        picture.save(encoded, "JPEG", quality=92, subsampling=0)
    else:
        picture.save(encoded, "PNG", compress_level=3)
    return encoded.getvalue(), picture


def open_stored(stored: bytes, shorter_side: int = sys.maxsize) -> Image.Image:
    """An image of a shard, which needs none of the decoder's care."""
    picture = Image.open(io.BytesIO(stored), formats=("JPEG", "PNG"))
    picture.draft(None, (shorter_side, shorter_side))
    return _with_levels(picture)


def _with_levels(picture: Image.Image) -> Image.Image:
    """Pillow resizes a picture of one bit without smoothing."""
    return picture.convert("L") if picture.mode == "1" else picture


def to_png(pixels: NDArray[np.uint8]) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def to_square(picture: Image.Image, size: int, framing: Framing) -> NDArray[np.uint8]:
    """[size, size, 3]."""
    if picture.size != (size, size):
        fit = ImageOps.fit if framing == "centre" else Image.Image.resize
        picture = fit(_with_levels(picture), (size, size), Image.Resampling.BILINEAR)
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def to_pixels(content: bytes, size: int, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """A user's file, as a model sees it."""
    picture = decode(content, 2 * size).picture(preprocessing.ranges, preprocessing.colour_profiles)
    return to_square(picture, size, preprocessing.framing)

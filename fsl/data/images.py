"""The one decoder: from a file's bytes to the picture that a viewer shows."""

import io
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fsl.errors import UsageError

_MOST_PIXELS = 200_000_000
# Pillow refuses twice this number, and only warns above it.
Image.MAX_IMAGE_PIXELS = _MOST_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
pillow_heif.register_heif_opener(thumbnails=False)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_ORIENTATION_TAG = 0x0112


class UnreadableImageError(ValueError):
    pass


def refuse_unreadable(reasons: Mapping[str, str], command: str, where: str = "") -> None:
    if reasons:
        listing = "".join(f"\n  {name}: {why}" for name, why in sorted(reasons.items()))
        raise UsageError(
            f"Cannot read {len(reasons)} image(s){where}:{listing}\n"
            f"Mend or remove them, or leave them out with `{command} --skip-bad`."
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


def decode(content: bytes, shorter_side: int) -> tuple[Image.Image, str | None]:
    """The upright RGB or grey picture, and `jpg` or `png` if any reader shows these bytes so.

    A large JPEG is decoded at a reduced scale, but to no less than `shorter_side`.
    """
    try:
        stored = Image.open(io.BytesIO(content), formats=_FORMATS)
        size = stored.size
        if size[0] * size[1] > _MOST_PIXELS:
            raise ValueError("over 200 megapixels")
        stored.draft(None, (shorter_side, shorter_side))
        stored.load()
        upright = stored.getexif().get(_ORIENTATION_TAG, 1) in (0, 1)
        picture = _to_rgb_or_grey(stored if upright else ImageOps.exif_transpose(stored))
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a format that fsl reads") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError("over 200 megapixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadableImageError(str(error)) from error
    plain = stored.mode in ("1", "L", "RGB") and not stored.has_transparency_data
    as_stored = plain and upright and stored.size == size
    return picture, {"JPEG": "jpg", "PNG": "png"}.get(stored.format or "") if as_stored else None


def _to_rgb_or_grey(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def for_shard(content: bytes, shorter_side: int, edit: Edit = Edit()) -> tuple[str, bytes]:
    """The extension and bytes to store. An image that is small and plain keeps its bytes."""
    # A box is in the file's own pixels.
    picture, extension = decode(content, sys.maxsize if edit.box else shorter_side)
    picture = edit.apply(picture)
    too_large = min(picture.size) > shorter_side
    if extension and not too_large and not any(edit):
        return extension, content
    encoded = io.BytesIO()
    if not too_large and not content.startswith(b"\xff\xd8"):
        picture.save(encoded, "PNG", compress_level=3)
        return "png", encoded.getvalue()
    if too_large:
        picture = ImageOps.cover(picture, (shorter_side, shorter_side), Image.Resampling.LANCZOS)
    picture.save(encoded, "JPEG", quality=92, subsampling=0)
    return "jpg", encoded.getvalue()


def to_png(pixels: NDArray[np.uint8]) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def to_pixels(content: bytes, size: int) -> NDArray[np.uint8]:
    """The centre square of an image, as [size, size, 3]."""
    picture, _ = decode(content, 2 * size)
    if picture.size != (size, size):
        picture = ImageOps.fit(picture, (size, size), Image.Resampling.BILINEAR)
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))

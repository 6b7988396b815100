"""The one decoder: from a file's bytes to the picture that a viewer shows."""

import functools
import io
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError

from fsl.data.depth import DeepImage, Extent, Range
from fsl.data.metadata import PNG, without_metadata

_MOST_PIXELS = 200_000_000
_TOO_LARGE = "over 200 megapixels"
# Pillow refuses twice this number, and only warns above it.
Image.MAX_IMAGE_PIXELS = _MOST_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Of malformed metadata, which changes nothing here.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
pillow_heif.register_heif_opener(thumbnails=False)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_PNG_DEPTH = 24
# By EXIF's orientation. Pillow's own function also rewrites the EXIF, and fails on an odd field.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(ValueError):
    pass


class Decoded(NamedTuple):
    """A file's pixels, and what is still to be done to them."""

    image: Image.Image | DeepImage
    turn: Image.Transpose | None = None
    profile: bytes | None = None
    format: str | None = None
    """None if plain Pillow would not get this image from those bytes."""

    def picture(self, ranges: Mapping[str, Range], colour_profiles: bool = True) -> Image.Image:
        """Upright, and in sRGB or grey. It is `image` itself if nothing had to be done."""
        image = self.image
        if isinstance(image, DeepImage):
            image = Image.fromarray(image.pixels(ranges))
        alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        own = "CMYK" if image.mode == "CMYK" else mode
        if self.profile and colour_profiles and (to_srgb := _to_srgb(self.profile, own)):
            image = to_srgb.apply(image.convert(own))
        if image.mode not in (mode, "1") or alpha:
            image = image.convert(mode)
        if alpha:
            image = Image.composite(image, Image.new(mode, image.size, "white"), alpha)
        return image if self.turn is None else image.transpose(self.turn)


def decode(content: bytes, shorter_side: int) -> Decoded:
    """A large JPEG is decoded at a reduced scale, but to no less than `shorter_side`."""
    try:
        return _decode(content, shorter_side)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE) from error
    except Exception as error:  # Malformed files make the decoders raise errors of every kind.
        for kept in (2, 1, 0):
            if len(bare := without_metadata(content, kept)) < len(content):
                with suppress(Exception):
                    return _decode(bare, shorter_side)._replace(format=None)
        if isinstance(error, UnidentifiedImageError):
            raise UnreadableImageError("not an image in a format that fsl reads") from error
        raise UnreadableImageError(str(error) or type(error).__name__) from error


def extent_of(content: bytes) -> Extent | None:
    """Of an image of more than 8 bits. Others cost only a look at their header."""
    with suppress(Exception):
        is_png = content.startswith(PNG) and content[_PNG_DEPTH] > 8
        if is_png or _deep_tiff_pixels(content) or content.startswith(b"P5"):
            image = decode(content, 1).image
            return image.extent() if isinstance(image, DeepImage) else None
    return None


def _decode(content: bytes, shorter_side: int) -> Decoded:
    try:
        stored = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        if not (pixels := _deep_tiff_pixels(content)):
            raise
        _check_size(pixels)
        return Decoded(_read_deep(content))
    size, profile = stored.size, stored.info.get("icc_profile")
    profile = profile if isinstance(profile, bytes) else None
    _check_size(size[0] * size[1])
    stored.draft(None, (shorter_side, shorter_side))
    stored.load()
    turn = None
    with suppress(Exception):
        turn = _TURNS.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    if stored.mode[0] in "IF":
        values, key = np.asarray(stored), stored.info.get("transparency")
        alpha = None if key is None else np.uint8(255) * (values != key)
        return Decoded(DeepImage(values, alpha), turn, profile)
    if content[_PNG_DEPTH] > 8 if stored.format == "PNG" else _deep_tiff_pixels(content):
        return Decoded(_read_deep(content), turn, profile)
    return Decoded(stored, turn, profile, stored.format if stored.size == size else None)


def _check_size(pixels: int) -> None:
    if pixels > _MOST_PIXELS:
        raise UnreadableImageError(_TOO_LARGE)


def _deep_tiff_pixels(content: bytes) -> int:
    """0 unless it is a TIFF in grey or RGB, of more than 8 bits."""
    if content[:4] not in TiffImagePlugin.PREFIXES:
        return 0
    is_big = b"+" in content[:4]
    tags, stream = (
        TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if is_big else 8]),
        io.BytesIO(content),
    )
    stream.seek(tags.next)
    tags.load(stream)
    is_deep = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    if not is_deep or tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 1) > 2:
        return 0
    return int(tags[TiffImagePlugin.IMAGEWIDTH] * tags[TiffImagePlugin.IMAGELENGTH])


def _read_deep(content: bytes) -> DeepImage:
    """Pillow keeps only the high byte of a deep colour, and reads no colours that are floats."""
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("its pixels are cut short, or in a form that fsl does not read")
    if values.ndim == 2:
        return DeepImage(values)
    alpha = None
    if values.shape[2] == 4:
        opaque = 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype.name).max)
        alpha = (values[..., 3] / opaque * 255).round().clip(0, 255).astype(np.uint8)
    return DeepImage(values[..., 2::-1], alpha)


@functools.lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a broken profile, and for one that changes nothing, as most are sRGB's own."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except (ImageCms.PyCMSError, OSError):
        return None
    levels = np.linspace(0, 255, 6).astype(np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(*[levels] * 3), -1).reshape(1, -1, 3)).convert(
        mode
    )
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None

"""The user's images: found, and decoded on all cores while the model works."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fsl.data.decoding import UnreadableImageError, extent_of
from fsl.data.depth import Ranges, ranges_of
from fsl.data.images import Preprocessing, to_pixels
from fsl.data.parallel import in_order
from fsl.data.sources.walking import image_folders
from fsl.errors import UsageError

AnyImage = str | os.PathLike[str] | bytes | Image.Image
"""A file, a folder of them, a file's bytes, or a picture."""

_AHEAD = 64


class Named(NamedTuple):
    name: str
    source: Path | bytes

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


class Decoded(NamedTuple):
    position: int
    sha256: str
    pixels: NDArray[np.uint8]


def find_images(images: AnyImage | Iterable[AnyImage], notes: list[str]) -> list[Named]:
    """What has no file is named by its place in the list."""
    if isinstance(images, str | os.PathLike | bytes | Image.Image):
        images = [images]
    found = []
    for position, image in enumerate(images):
        if isinstance(image, Image.Image):
            stream = io.BytesIO()
            # A TIFF holds every mode, but no colour that is marked as transparent.
            kind = "PNG" if "transparency" in image.info else "TIFF"
            upright = Image.Exif()
            upright[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
            image.save(stream, kind, exif=upright, icc_profile=image.info.get("icc_profile"))
            image = stream.getvalue()
        if isinstance(image, bytes):
            found.append(Named(f"image {position}", image))
        elif (path := Path(image).expanduser()).is_dir():
            files = [path / file for _, own in image_folders(path, notes) for file in own]
            if not files:
                raise UsageError(f"{path} holds no images.")
            found += [Named(str(file), file) for file in files]
        elif path.exists():
            found.append(Named(os.fspath(image), path))
        else:
            raise UsageError(f"{path} does not exist.")
    return found


def decode_all(
    images: Sequence[Named], size: int, preprocessing: Preprocessing, unreadable: dict[str, str]
) -> Iterator[Decoded]:
    """In order. Those that cannot be read are put into `unreadable`."""

    def decode(position: int, image: Named) -> list[Decoded]:
        try:
            pixels = to_pixels(content := image.read(), size, preprocessing)
        except (UnreadableImageError, OSError) as error:
            unreadable[image.name] = str(error)
            return []
        return [Decoded(position, hashlib.sha256(content).hexdigest(), pixels)]

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for decoded in in_order(threads, decode, enumerate(images), _AHEAD):
            yield from decoded


def ranges_in(images: Sequence[Named]) -> Ranges:
    """Of those that have more than 8 bits."""
    extents = []
    for image in images:
        # Decoding reports what is wrong with it.
        with suppress(OSError):
            extents.append(extent_of(image.read()))
    return ranges_of(filter(None, extents))

"""The user's images: found, and compared with each other."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from fsl.data.decoding import decode, extent_of
from fsl.data.depth import Ranges, ranges_of
from fsl.data.likeness import Pairs, Signatures, copy_groups, is_same_photograph
from fsl.data.sources.walking import image_folders
from fsl.errors import UsageError

AnyImage = str | os.PathLike[str] | bytes | Image.Image
"""A file, a folder of them, a file's bytes, or a picture."""

_COMPARED_SIDE = 256


class Named(NamedTuple):
    name: str
    source: Path | bytes

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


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


def copies_among(
    images: Sequence[Named], labels: Sequence[str], signatures: Signatures, ranges: Ranges
) -> list[list[int]]:
    """The places of each photograph that one class has more than once."""

    def picture(place: int) -> Image.Image:
        return decode(images[place].read(), _COMPARED_SIDE).picture(ranges)

    def are_same(pairs: Pairs) -> Iterator[bool]:
        for first, second in pairs.tolist():
            is_one_class = labels[first] == labels[second]
            yield is_one_class and is_same_photograph(picture(first), picture(second))

    return copy_groups(signatures, are_same)


def ranges_in(images: Sequence[Named]) -> Ranges:
    """Of those that have more than 8 bits."""
    extents = []
    for image in images:
        # Decoding reports what is wrong with it.
        with suppress(OSError):
            extents.append(extent_of(image.read()))
    return ranges_of(filter(None, extents))

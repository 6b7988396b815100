"""The user's images: found, and compared with each other."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from fsl.data.decoding import decode, extent_of
from fsl.data.depth import Ranges, ranges_of
from fsl.data.likeness import Pairs, Signatures, copy_groups, is_same_photograph
from fsl.data.sources.folders import joined_to, label_support, read_folders
from fsl.data.sources.memory import as_file
from fsl.data.sources.walking import image_folders
from fsl.errors import UsageError, some

AnyImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor
"""A file, a folder of them, a file's bytes, a picture, or its pixels."""

_KINDS = (str, os.PathLike, bytes, Image.Image)
_COMPARED_SIDE = 256


class Named(NamedTuple):
    name: str
    source: Path | bytes

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


def find_images(images: AnyImage | Iterable[AnyImage], notes: list[str]) -> list[Named]:
    """What has no file is named by its place in the list."""
    # An open file is an iterable of bytes too: of its lines.
    is_one = isinstance(images, (*_KINDS, io.IOBase)) or getattr(images, "ndim", 0) in (2, 3)
    found = []
    for position, image in enumerate(
        images if isinstance(images, Iterable) and not is_one else [images]
    ):
        if not isinstance(image, str | os.PathLike):
            found.append(Named(f"image {position}", as_file(image)))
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


def read_class_folders(
    folders: Sequence[str | os.PathLike[str]], known: Iterable[str], notes: list[str]
) -> tuple[list[str], list[Named]]:
    """The labels and images of several, whose classes join each other's and the known ones."""
    roots = {folder: Path(folder).expanduser().resolve() for folder in folders}
    found = {folder: label_support(root) for folder, root in roots.items()}
    classes, labels, images = set(known), list[str](), list[Named]()
    # The fullest shows best which folders name a class, and which only wrap them.
    for folder in sorted(roots, key=lambda each: -len(found[each])):
        pictures = list(read_folders(roots[folder], notes, joined_to(classes, found[folder])))
        labels += [picture.label for picture in pictures]
        images += [Named(str(Path(folder, p.file)), roots[folder] / p.file) for p in pictures]
        if classes and (new := sorted(set(labels) - classes)):
            notes.append(f"{folder} adds {len(new)} class(es): {some(new)}.")
        classes.update(labels)
    if inner := sorted(name for name in set(labels) if name.rpartition("/")[0] in classes):
        notes.append(f"Folders within a class's own are further classes: {some(inner)}.")
    return labels, images


def copies_among(
    images: Sequence[Named], labels: Sequence[str], signatures: Signatures, ranges: Ranges
) -> list[list[int]]:
    """The places of each photograph that one class has more than once, the largest file first."""

    def picture(place: int) -> Image.Image:
        return decode(images[place].read(), _COMPARED_SIDE).picture(ranges)

    def are_same(pairs: Pairs) -> Iterator[bool]:
        for first, second in pairs.tolist():
            is_one_class = labels[first] == labels[second]
            yield is_one_class and is_same_photograph(picture(first), picture(second))

    def order(place: int) -> tuple[int, bytes]:
        return -len(content := images[place].read()), content

    return [sorted(group, key=order) for group in copy_groups(signatures, are_same)]


def ranges_in(images: Sequence[Named]) -> Ranges:
    """Of those that have more than 8 bits."""
    extents = []
    for image in images:
        # Decoding reports what is wrong with it.
        with suppress(OSError):
            extents.append(extent_of(image.read()))
    return ranges_of(filter(None, extents))

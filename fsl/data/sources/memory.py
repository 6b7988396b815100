"""Images that a Python program holds: a torch `Dataset`, or arrays."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image

from fsl.data.sources.names import split_named
from fsl.data.sources.pictures import Picture, Source
from fsl.errors import UsageError

Labelled = torch.utils.data.Dataset[Any] | Sequence[Any]
"""Items of (image, label), or the tuple (images, labels)."""
InMemory = Labelled | Mapping[str, Labelled]
"""The mapping is by split."""


def read_memory(data: InMemory, folder: Path) -> Source:
    """Its images pass through files in `folder`, so that they are never held twice."""
    parts: Mapping[Any, Labelled] = data if isinstance(data, Mapping) else {None: data}

    def pictures() -> Iterator[Picture]:
        splits_by_number: dict[int, str | None] = {}
        for key, part in parts.items():
            split = None if key is None else split_named(str(key))
            if key is not None and not split:
                raise UsageError(f"The data's keys are train, val and test, and not {key}.")
            for row, (label, content) in enumerate(labelled_files(part)):
                if isinstance(label, int) and splits_by_number.setdefault(label, split) != split:
                    raise UsageError(
                        f"The label {label} is in {splits_by_number[label]} and in {split}. If "
                        "each split counts from 0, add an offset, so that no two share a label."
                    )
                (folder / (file := f"{key or 'image'}[{row}]")).write_bytes(content)
                yield Picture(split, str(label), file)

    return Source(folder, pictures(), has_families=False)


def labelled_files(part: Labelled) -> Iterator[tuple[object, bytes]]:
    """Each image's class, by name if it has one, and the image as a file."""
    # torchvision's and easyfsl's names for them.
    names = getattr(part, "classes", getattr(part, "class_names", None))
    for image, label in _items(part):
        if np.ndim(label):
            raise UsageError(f"A label is one name or number, and not of shape {np.shape(label)}.")
        value = label.item() if hasattr(label, "item") else label
        yield (
            names[value] if names is not None and isinstance(value, int) else value,
            as_file(image),
        )


def _items(part: Any) -> Iterator[Sequence[Any]]:
    if isinstance(part, tuple) and len(part) == 2:
        if len(part[0]) != len(part[1]):
            raise UsageError(f"{len(part[0]):,} images have {len(part[1]):,} labels.")
        part = zip(*part, strict=True)
    elif hasattr(part, "__getitem__") and hasattr(part, "__len__"):
        # A Dataset need not raise IndexError at its end.
        part = map(part.__getitem__, range(len(part)))
    for item in part:
        if not (isinstance(item, tuple | list) and len(item) == 2):
            raise UsageError(
                "Give the data as a Dataset of (image, label), or as the tuple (images, labels). "
                f"An item of this is a {type(item).__name__}."
            )
        yield item


def as_file(image: object) -> bytes:
    """Of a path, a file's bytes, a Pillow image, or one image's array or tensor."""
    if isinstance(image, str | os.PathLike):
        try:
            return Path(image).expanduser().read_bytes()
        except OSError as error:
            raise UsageError(f"Cannot read {image}: {error.strerror}.") from error
    if isinstance(image, bytes):
        return image
    picture = image if isinstance(image, Image.Image) else Image.fromarray(_pixels(image))
    stream, upright = io.BytesIO(), Image.Exif()
    upright[ExifTags.Base.Orientation] = picture.getexif().get(ExifTags.Base.Orientation, 1)
    # A TIFF holds every mode, but no colour that is marked as transparent.
    kind = "PNG" if "transparency" in picture.info else "TIFF"
    picture.save(stream, kind, exif=upright, icc_profile=picture.info.get("icc_profile"))
    return stream.getvalue()


def _pixels(image: object) -> np.ndarray:
    if not isinstance(image, torch.Tensor | np.ndarray):
        raise UsageError(
            "An image is a path, a file's bytes, a Pillow image, an array or a tensor, and not "
            f"{type(image)}."
        )
    pixels = image.numpy(force=True) if isinstance(image, torch.Tensor) else image
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UsageError(f"An image has a height, a width and channels, and not {pixels.shape}.")
    if pixels.dtype.kind in "fb":
        if not (pixels.min() >= -0.002 and pixels.max() <= 1.002):
            raise UsageError(
                f"An image's floats are from 0 to 1, and not from {pixels.min():.3g} to "
                f"{pixels.max():.3g}. Leave out any normalisation, or divide by 255."
            )
        pixels = (pixels.clip(0, 1) * 255).round()
    elif pixels.min() < 0 or pixels.max() > 255:
        raise UsageError("An image's integers are from 0 to 255. Scale others to floats up to 1.")
    return (pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).astype(np.uint8)

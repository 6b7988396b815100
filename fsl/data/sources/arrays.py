"""Data sets that circulate as pickled arrays. No pickle's code is run."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from fsl.data.sources.pictures import Content, Picture, Source, split_files
from fsl.errors import UsageError

_PATTERNS = (
    r".*cache-([a-z]+)\.pkl",
    r"([a-z]+)_images\.npz",
    r"([a-z]+)_images_png\.pkl",
    # miniImageNet's `train_phase_val` and `train_phase_test` hold more images of the base classes.
    r"(?!.*_phase_(?:val|test)\.).+_([a-z]+)\.pickle",
)
_PLAIN = {
    "builtins": {"bytearray", "bytes", "dict", "frozenset", "list", "range", "set", "tuple"},
    "collections": {"OrderedDict", "defaultdict"},
    "_codecs": {"encode"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and only plain data is read")
        return super().find_class(module, name)


def read_arrays(folder: Path, source: Source) -> Iterator[Picture] | None:
    files = next(filter(None, (split_files(folder, pattern) for pattern in _PATTERNS)), None)
    return _pictures(files, source) if files else None


def _pictures(files: dict[str, Path], source: Source) -> Iterator[Picture]:
    for split, file in files.items():
        try:
            images, members = _images_and_classes(file, split)
            for label, rows in members.items():
                for row in rows:
                    source.held.append(_content(images[row]))
                    yield Picture(split, label, f"{file.name}[{row}]", held=len(source.held) - 1)
        except (LookupError, TypeError, ValueError, AttributeError, BadZipFile) as error:
            raise UsageError(
                f"{file} is not laid out as its name suggests. {type(error).__name__}: {error}"
            ) from error


def _images_and_classes(file: Path, split: str) -> tuple[Sequence[Any], dict[str, list[int]]]:
    """The images, and the rows of each class."""
    if file.stem.lower().endswith(("_images", "_images_png")):
        fields = _unpickle(file.with_name(f"{file.name.partition('_')[0]}_labels.pkl"))
        images = np.load(file)["images"] if file.suffix == ".npz" else _unpickle(file)
        if file.suffix == ".npz" and images.ndim == 4:
            # tieredImageNet's were written from OpenCV: blue, green, red.
            images = images[..., ::-1]
    else:
        fields = _unpickle(file)
        if "class_dict" in fields:
            return fields["image_data"], fields["class_dict"]
        images = fields["data"]
    labels = fields["label_specific" if "label_specific" in fields else "labels"]
    if len(labels) != len(images):
        raise ValueError(f"{len(images)} images have {len(labels)} labels")
    names = {number: name for name, number in fields.get("catname2label", {}).items()}
    members: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        # Some sets count each split's classes from 0.
        name = _text(label) if isinstance(label, str | bytes) else f"{split}-{label}"
        members.setdefault(names.get(label, name), []).append(row)
    return images, members


def _content(image: Any) -> Content:
    if isinstance(image, bytes):
        return image
    if image.dtype == np.uint8 and image.size == len(image):
        return bytes(image.tobytes())
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"an image is {image.dtype} {image.shape}, not uint8 (height, width, 3)")
    pixels: Content = image[..., 0] if image.shape[2:] == (1,) else image
    return pixels


def _unpickle(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            # Python 2's strings are bytes.
            return _with_text_keys(_PlainUnpickler(stream, encoding="bytes").load())
    except (pickle.UnpicklingError, EOFError, FileNotFoundError) as error:
        raise UsageError(f"Cannot read {file}: {error}.") from error


def _with_text_keys(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {_text(key): _with_text_keys(part) for key, part in value.items()}


def _text(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)

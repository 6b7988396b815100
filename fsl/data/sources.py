"""Find the images in a user's folder, and the class and split of each."""

import os
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from fsl.errors import UsageError, some

SPLITS = ("train", "val", "test")

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "base"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "novel"), "test"),
}
# Formats that the decoder lacks are listed too: such a file must be an error, not a smaller class.
_IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif".split()  # noqa: SIM905
)
_FEWEST_CLASSES = 6

Classes = dict[str, list[str]]
"""Class name to its files, as paths relative to the source's root."""


@dataclass
class Source:
    root: Path
    splits: dict[str, Classes]
    notes: list[str] = field(default_factory=list)


def scan(root: Path) -> Source:
    """Read a folder of class folders, or of split folders that hold class folders."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise UsageError(f"{root} {problem}. Give a folder that holds a folder per class.")
    folders, others = _image_folders(root)
    if not folders:
        raise UsageError(f"{root} holds no images. Give a folder that holds a folder per class.")
    notes = [f"Passed over {others} hidden or non-image file(s)."] if others else []

    splits: dict[str | None, Classes] = {}
    for folder, (split, name) in _label_folders(list(folders)).items():
        splits.setdefault(split, {}).setdefault(name, []).extend(folders[folder])
    loose = [file for classes in splits.values() for file in classes.pop("", [])]
    splits = {split: classes for split, classes in splits.items() if classes}
    if not splits:
        raise UsageError(f"The images in {root} are not in class folders. Make a folder per class.")
    if None in splits and len(splits) > 1:
        loose += [file for files in splits.pop(None).values() for file in files]
    if loose:
        notes.append(f"Passed over {len(loose)} image(s) outside the classes: {some(loose)}.")
    return Source(root, _complete_splits(splits, notes), notes)


def _image_folders(root: Path) -> tuple[dict[PurePosixPath, list[str]], int]:
    """The images of each folder that has any, and the number of other entries."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")

    folders: dict[PurePosixPath, list[str]] = {}
    others = 0
    for directory, children, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(directory)
        # A link to a folder above itself would be followed for ever.
        if here.is_symlink() and here.parent.resolve().is_relative_to(here.resolve()):
            children.clear()
            continue
        entries = len(children) + len(names)
        children[:] = sorted(name for name in children if not _is_hidden(name))
        images = sorted(name for name in names if _is_image(name))
        others += entries - len(children) - len(images)
        if images:
            folder = PurePosixPath(here.relative_to(root).as_posix())
            prefix = f"{folder}/" if folder.parts else ""
            folders[folder] = [_as_text(prefix + name) for name in images]
    return folders, others


def _as_text(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The name {name!a} is not UTF-8. Rename it.") from None
    return name


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_image(name: str) -> bool:
    return not _is_hidden(name) and os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES


def _split_named(folder: str) -> str | None:
    return _SPLIT_NAMES.get(re.sub(r"^meta[-_ ]?", "", folder.lower()))


def _label_folders(folders: list[PurePosixPath]) -> dict[PurePosixPath, tuple[str | None, str]]:
    """The split, if any, and the class of each folder. Wrapping folders are looked through."""
    paths = {folder: folder.parts for folder in folders}
    while len({parts[0] for parts in paths.values() if parts}) == 1 and any(
        len(parts) > 1 for parts in paths.values()
    ):
        paths = {folder: parts[1:] for folder, parts in paths.items()}
    # A class may be called "train" or "base", but it holds images and a split holds folders.
    split_folders = {p[0] for p in paths.values() if len(p) > 1 and _split_named(p[0])}
    if len(split_folders) < 2:
        split_folders = set()
    return {
        folder: (_split_named(parts[0]), "/".join(parts[1:]))
        if parts and parts[0] in split_folders
        else (None, "/".join(parts))
        for folder, parts in paths.items()
    }


def _complete_splits(found: dict[str | None, Classes], notes: list[str]) -> dict[str, Classes]:
    """Train, val and test, with no class in two of them."""
    given = {split: classes for split, classes in found.items() if split}
    occurrences = Counter(name for classes in given.values() for name in classes)
    shared = sorted(name for name, count in occurrences.items() if count > 1)
    if shared:
        notes.append(
            f"The split folders share classes ({some(shared)}), but few-shot learning is tested on "
            "unseen classes. They were merged, and split again by class."
        )
    if shared or not given:
        merged: Classes = {}
        for classes in found.values():
            for name, files in classes.items():
                merged.setdefault(name, []).extend(files)
        return _split_by_class(merged, notes)
    if "train" in given and "val" not in given:
        count = len(given["train"])
        given["val"] = _take(given["train"], min(max(5, count // 5), count // 2), "val", notes)
    return {split: given[split] for split in SPLITS if given.get(split)}


def _split_by_class(classes: Classes, notes: list[str]) -> dict[str, Classes]:
    count = len(classes)
    if count < _FEWEST_CLASSES:
        raise UsageError(
            f"Found {count} class(es): {some(sorted(classes))}. Training needs at least "
            f"{_FEWEST_CLASSES}, two each for training, validation and test. Add class folders."
        )
    least = min(5, count // 3)
    test = _take(classes, max(least, round(0.20 * count)), "test", notes)
    val = _take(classes, max(least, round(0.16 * count)), "val", notes)
    return {"train": classes, "val": val, "test": test}


def _take(classes: Classes, count: int, split: str, notes: list[str]) -> Classes:
    """Move `count` classes, chosen by a fixed seed, into a split of their own."""
    names = sorted(random.Random(0).sample(sorted(classes), count))
    notes.append(f"Chose {count} classes for {split}: {some(names, 20)}.")
    return {name: classes.pop(name) for name in names}

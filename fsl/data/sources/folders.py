"""Class folders, and split folders that hold them."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fsl.data.sources.pictures import Picture, is_hidden, split_named
from fsl.errors import UsageError, some

_IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .heic .heif .avif".split()  # noqa: SIM905
)


def read_folders(root: Path, notes: list[str]) -> Iterator[Picture]:
    """A folder is listed twice, so that only one's names are in memory."""
    folders = [folder for folder, _ in image_folders(root, notes)]
    if not folders:
        raise UsageError(f"{root} holds no images. Give a folder that holds a folder per class.")
    labels = _label_folders(folders)
    if not any(name for _, name in labels.values()):
        raise UsageError(f"The images in {root} are not in class folders. Make a folder per class.")
    has_splits, loose = any(split and name for split, name in labels.values()), list[str]()
    for folder, files in image_folders(root, []):
        split, name = labels[folder]
        if name and (split or not has_splits):
            yield from (Picture(split, name, file) for file in files)
        else:
            loose += files
    if loose:
        notes.append(f"Passed over {len(loose)} image(s) outside the classes: {some(loose)}.")


def image_folders(root: Path, notes: list[str]) -> Iterator[tuple[PurePosixPath, list[str]]]:
    """Each folder that has images, and their paths from `root`."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")

    others = 0
    for directory, children, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(directory)
        # A link to a folder above itself would be followed for ever.
        if here.is_symlink() and here.parent.resolve().is_relative_to(here.resolve()):
            children.clear()
            continue
        entries = len(children) + len(names)
        children[:] = sorted(name for name in children if not is_hidden(name))
        images = sorted(name for name in names if is_image(name))
        others += entries - len(children) - len(images)
        if images:
            folder = PurePosixPath(here.relative_to(root).as_posix())
            prefix = f"{folder}/" if folder.parts else ""
            yield folder, [_as_text(prefix + name) for name in images]
    if others:
        notes.append(f"Passed over {others} hidden or non-image file(s).")


def is_image(name: str) -> bool:
    return not is_hidden(name) and os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES


def _as_text(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The name {name!a} is not UTF-8. Rename it.") from None
    return name


def _label_folders(folders: list[PurePosixPath]) -> dict[PurePosixPath, tuple[str | None, str]]:
    """The split, if any, and the class of each folder. Wrapping folders are looked through."""
    paths = {folder: folder.parts for folder in folders}
    while len({parts[0] for parts in paths.values() if parts}) == 1 and any(
        len(parts) > 1 for parts in paths.values()
    ):
        paths = {folder: parts[1:] for folder, parts in paths.items()}
    # A class may be called "train" or "base", but it holds images and a split holds folders.
    split_folders = {p[0] for p in paths.values() if len(p) > 1 and split_named(p[0])}
    if len(split_folders) < 2:
        split_folders = set()
    return {
        folder: (split_named(parts[0]), "/".join(parts[1:]))
        if parts and parts[0] in split_folders
        else (None, "/".join(parts))
        for folder, parts in paths.items()
    }

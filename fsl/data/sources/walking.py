"""The image files below a folder, and which of them an index or a table means."""

import itertools
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from fsl.data.sources.names import is_hidden, is_image, spelling, split_mentioned
from fsl.errors import UsageError, some


def image_folders(root: Path, notes: list[str]) -> Iterator[tuple[PurePosixPath, list[str]]]:
    """Each folder that has images, and their paths from `root`."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.")

    others, empty = 0, []
    for directory, children, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(directory)
        if here.is_symlink() and _leads_back(here, root):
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
        elif not children and here != root:
            empty.append(here.relative_to(root).as_posix())
    if empty:
        notes.append(f"Passed over {len(empty)} folder(s) without images: {some(empty)}.")
    if others:
        notes.append(f"Passed over {others} hidden or non-image file(s).")


def _leads_back(link: Path, root: Path) -> bool:
    """To a folder on the way here, or above one. It would be followed for ever."""
    passed = (folder.resolve() for folder in link.parents if folder.is_relative_to(root))
    return any(folder.is_relative_to(link.resolve()) for folder in passed)


def _as_text(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise UsageError(f"The name {name!a} is not UTF-8. Rename it.") from None
    return name


class Finder:
    """Indexes are passed round with their authors' paths, so a path is found by its end."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def folders(self) -> dict[str, list[str]]:
        return {folder.as_posix(): files for folder, files in image_folders(self.root, [])}

    @cached_property
    def _files_by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for file in (file for files in self.folders.values() for file in files):
            found.setdefault(_stem(_parts(file)[-1]), []).append(file)
        return found

    @cached_property
    def _files_by_end(self) -> dict[tuple[str, ...], list[str]]:
        """By folder and stem, as every class may have its `1.jpg`."""
        found: dict[tuple[str, ...], list[str]] = {}
        for stem, files in self._files_by_stem.items():
            for file in files if len(files) > 1 else ():
                found.setdefault((*_parts(file)[-2:-1], stem), []).append(file)
        return found

    def knows(self, given: str) -> bool:
        """Whether any image has that name, with or without its extension."""
        return _stem(_parts(given)[-1]) in self._files_by_stem

    def file(self, given: str, index: Path, label: str, split: str | None) -> str:
        """Its path from the root. A missing one is returned too, and reading it reports that."""
        here = index.parent.relative_to(self.root).as_posix()
        literal = os.path.normpath(os.path.join(here, given))
        if "\0" in given or os.path.isfile(os.path.join(self.root, literal)):
            return literal
        *above, name = _parts(given)
        stem = _stem(name)
        found = self._files_by_stem.get(stem, [])
        if len(found) > 1:
            folder = above[-1] if above else spelling(label)
            found = self._files_by_end.get((folder, stem), [] if above else found)
        if is_image(name):
            found = [file for file in found if _parts(file)[-1] == name]
        return _likeliest(given, found, index, here, split) if found else literal

    def folder(self, given: str, index: Path, split: str) -> list[str]:
        """The images in it."""
        name = _parts(given)[-1]
        found = self._folders_by_name.get(name)
        if not found:
            raise UsageError(f"{index} lists {given}, and {self.root} has no images in a {name}.")
        here = index.parent.relative_to(self.root).as_posix()
        return self.folders[_likeliest(given, found, index, here, split)]

    @cached_property
    def _folders_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for folder in self.folders:
            found.setdefault(_parts(folder)[-1], []).append(folder)
        return found


def _parts(path: str) -> list[str]:
    return spelling(re.sub(r"[\\/]+", "/", path).rstrip("/")).split("/")


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def _likeliest(given: str, found: list[str], index: Path, here: str, split: str | None) -> str:
    if len(found) == 1:
        return found[0]
    wanted = _parts(given)[-2::-1]

    def merit(path: str) -> tuple[int, bool, bool, bool]:
        folders = _parts(path)[-2::-1]
        splits = {split_mentioned(folder) for folder in path.split("/")[:-1]}
        return (
            len([*itertools.takewhile(bool, map(str.__eq__, wanted, folders))]),
            path.startswith(f"{here}/"),
            # Where only one table has labels, it is that of the training images.
            (split or "train") in splits,
            path.rpartition("/")[2].startswith(re.split(r"[\\/]", given)[-1]),
        )

    first, second = sorted(found, key=merit, reverse=True)[:2]
    if merit(first) == merit(second):
        raise UsageError(f"In {index}, {given} could be {first} or {second}. List its whole path.")
    return first

"""Class folders, and the folders that only wrap them or sort them into splits."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fsl.data.sources.names import spelling, split_mentioned, split_named
from fsl.data.sources.pictures import Picture
from fsl.data.sources.walking import image_folders
from fsl.errors import UsageError, some

Parts = tuple[str, ...]
Paths = dict[PurePosixPath, Parts]
"""For each folder of images, the part of its path that is still to be explained."""

# With more, the outer folders could themselves be the classes.
_MOST_UNNAMED_SPLITS = 5


class Label(NamedTuple):
    split: str | None
    name: str
    """Empty if the folder is no class."""


def label_folders(
    folders: Iterable[PurePosixPath], depth: int | None = None, infer: bool = True
) -> dict[PurePosixPath, Label]:
    """`depth` is how many folders name a class: the first ones, or if negative the last.

    With `infer`, folders that hold the same class names are splits, whatever they are called.
    """
    paths = _without_wrappers({folder: folder.parts for folder in folders})
    groups: dict[str, Paths] = {}
    for folder, parts in paths.items():
        groups.setdefault(parts[0] if parts else "", {})[folder] = parts[1:]
    groups = _without_inner_wrappers(groups)
    splits = _split_folders(groups, infer and depth is None)
    labels = {}
    for top, inside in groups.items():
        for folder, rest in inside.items():
            parts = (rest if top in splits else ()) if splits else paths[folder]
            parts = parts[depth:] if depth and depth < 0 else parts[:depth]
            labels[folder] = Label(splits.get(top), "/".join(parts))
    return labels


def read_folders(
    root: Path, notes: list[str], labels: dict[PurePosixPath, Label]
) -> Iterator[Picture]:
    """A folder is listed twice, so that only one's names are in memory."""
    if not labels:
        raise UsageError(f"{root} holds no images. Give a folder that holds a folder per class.")
    if not any(label.name for label in labels.values()):
        raise UsageError(f"The images in {root} are not in class folders. Make a folder per class.")
    loose = list[str]()
    for folder, files in image_folders(root, notes):
        split, name = labels[folder]
        if name:
            yield from (Picture(split, name, file) for file in files)
        else:
            loose += files
    if loose:
        notes.append(f"Passed over {len(loose)} image(s) outside the classes: {some(loose)}.")


def label_support(root: Path) -> dict[PurePosixPath, Label]:
    return label_folders((folder for folder, _ in image_folders(root, [])), infer=False)


def joined_to(
    known: Collection[str], labels: dict[PurePosixPath, Label]
) -> dict[PurePosixPath, Label]:
    """A path that begins with a known class is of that class, even if it looks like a wrapper."""
    joined = dict(labels)
    for folder, label in labels.items():
        if label.name not in known:
            starts = (str(each) for each in (folder, *folder.parents) if str(each) in known)
            joined[folder] = label._replace(name=next(starts, label.name))
    return joined


def _without_wrappers(paths: Paths) -> Paths:
    """As archives leave above the classes, and as `images`, or `train` and `test`, are below."""
    while len({parts[0] for parts in paths.values() if parts}) == 1 and any(
        len(parts) > 1 for parts in paths.values()
    ):
        paths = {folder: parts[1:] for folder, parts in paths.items()}
    while True:
        nested = [parts for parts in paths.values() if len(parts) > 1]
        below = Counter(parts[:n] for parts in paths.values() for n in range(1, len(parts) + 1))
        uses = Counter(parts[-1] for parts in nested)
        with_siblings = {parts[-1] for parts in nested if below[parts[:-1]] > 1}
        are_splits = len(uses) > 1 and all(map(split_named, uses))
        wrapped = {
            parts
            for parts in nested
            if are_splits
            or (parts[-1] not in with_siblings and (uses[parts[-1]] > 1 or parts[-1] == parts[-2]))
        }
        if not wrapped:
            return paths
        paths = {folder: p[:-1] if p in wrapped else p for folder, p in paths.items()}


def _without_inner_wrappers(groups: dict[str, Paths]) -> dict[str, Paths]:
    """As in `seg_train/seg_train/<class>`, and `<split>/images/<class>`."""
    firsts = {
        top: {parts[0] if len(parts) > 1 else "" for parts in inside.values()}
        for top, inside in groups.items()
        if any(inside.values())
    }
    is_common = len(set().union(*firsts.values())) == 1

    def wraps(top: str) -> bool:
        name, *others = firsts.get(top, {""})
        return bool(name and not others and (is_common or name == top or split_mentioned(name)))

    return {
        top: {folder: parts[wraps(top) :] for folder, parts in inside.items()}
        for top, inside in groups.items()
    }


def _split_folders(groups: dict[str, Paths], infer: bool) -> dict[str, str]:
    """The outer folders that are splits, with the split that each names. Empty if none is."""
    # A class may be called "train" or "base", but it holds images and a split holds folders.
    classes = {
        top: names
        for top, inside in groups.items()
        if (names := {spelling(parts[0]) for parts in inside.values() if parts})
    }
    named = {top: split for top in classes if (split := split_mentioned(top))}
    mentions = sum(split_mentioned(top) is not None for top in groups)
    is_exact = sum(split_named(top) is not None for top in classes) > 1
    if is_exact or (named and mentions > 1 and 2 * mentions >= len(groups.keys() - {""})):
        known = set[str]().union(*(classes[top] for top in named))
        return {
            top: named.get(top, top)
            for top in classes
            if top in named or _overlap(classes[top], known)
        }
    if infer and _hold_the_same_classes(list(classes.values())):
        # Their names serve as splits that share classes, which are then merged with a note.
        return {top: top for top in classes}
    return {}


def _overlap(names: set[str], others: set[str]) -> bool:
    return 2 * len(names & others) >= min(len(names), len(others))


def _hold_the_same_classes(held: list[set[str]]) -> bool:
    largest = max(held, key=len, default=set())
    if not (2 <= len(held) <= _MOST_UNNAMED_SPLITS and len(largest) > len(held)):
        return False
    if not all(_overlap(names, largest) for names in held):
        return False
    # Alphabets all have a `character01`, and classes a `day1`. Two could not fill three splits.
    is_numbering = len({re.sub(r"\d+", "", name) for name in largest}) == 1
    are_equal = all(names == largest for names in held)
    return not is_numbering or len(held) == 2 or (len(held) == 3 and are_equal)

"""Train, val and test, with no class in two of them."""

import hashlib
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from fsl.data.sources.names import SPLITS, spelling
from fsl.errors import UsageError, some

_FEWEST_CLASSES = 6


class TooFewClassesError(UsageError):
    """To fill three splits."""


class Splits(NamedTuple):
    classes: dict[str, list[str]]
    """Sorted."""
    are_drawn: bool
    """The source gave none that could be kept."""


def complete_splits(
    found: dict[str | None, set[str]], notes: list[str], by_family: bool = True
) -> Splits:
    """Given the classes that a source has in each split, or in none."""
    given = {split: set(classes) for split, classes in found.items() if split and classes}
    occurrences = Counter(name for classes in found.values() for name in classes)
    shared = sorted(name for name, count in occurrences.items() if count > 1)
    if shared:
        notes.append(
            f"The splits share classes ({some(shared)}), but few-shot learning is tested on "
            "unseen classes. They were merged, and split again by class."
        )
    if shared and (unnamed := sorted(given.keys() - SPLITS)):
        notes.append(
            f"Took {some(unnamed)} for splits. If they are classes, pack with --class-depth 1."
        )
    are_drawn = bool(shared or found.keys() - SPLITS or given.keys() <= {"train"})
    if are_drawn:
        given = _draw(set(occurrences), notes, by_family)
    elif "train" in given and "val" not in given:
        groups = _ranked(given["train"], by_family and len(families(given["train"])) >= len(SPLITS))
        count = min(max(5, len(groups) // 5), len(groups) // 2)
        given["val"] = _chosen(groups[:count], "val", notes)
        given["train"] -= given["val"]
    return Splits({split: sorted(given[split]) for split in SPLITS if given.get(split)}, are_drawn)


def families(classes: Collection[str]) -> dict[str, set[str]]:
    """Classes by their outer folder, or by the next if there are too few of those to split.

    `<class>/<day>` looks like `<alphabet>/<character>`, and in both, siblings are too alike for
    one to be trained on and another tested.
    """
    deepest = max((name.count("/") for name in classes), default=0)
    for depth in range(1, max(1, deepest) + 1):
        members: dict[str, set[str]] = {}
        for name in classes:
            members.setdefault(spelling("/".join(name.split("/")[:depth])), set()).add(name)
        if len(members) >= len(SPLITS):
            break
    return members


def _ranked(classes: set[str], by_family: bool) -> list[set[str]]:
    """By a hash of the name, so that a class which comes or goes moves few others."""
    groups = families(classes) if by_family else {spelling(name): {name} for name in classes}
    return [
        groups[key] for key in sorted(groups, key=lambda k: hashlib.sha256(k.encode()).digest())
    ]


def _draw(classes: set[str], notes: list[str], by_family: bool) -> dict[str, set[str]]:
    if len(classes) < _FEWEST_CLASSES:
        raise TooFewClassesError(
            f"Found {len(classes)} class(es): {some(sorted(classes))}. Training needs at least "
            f"{_FEWEST_CLASSES}, two each for training, validation and test.\nThis needs none: "
            "fsl predict timm/vit_small_patch14_dinov2.lvd142m --support FOLDER NEW_IMAGES"
        )
    groups = _ranked(classes, by_family)
    count, example = len(groups), max(sorted(classes), key=lambda name: name.count("/"))
    if count < len(SPLITS):
        raise TooFewClassesError(
            f"The classes, such as {example}, lie in only {count} folder(s). Classes of one folder "
            "share a split, as they may be one thing on several days.\nIf they are different "
            f"things, say so: fsl pack SOURCE DEST --class-depth {example.count('/') + 1}"
        )
    if count < len(classes):
        notes.append(
            f"Took {len(classes)} folders such as {example} for classes, in {count} families that "
            f"each share a split. If {example.partition('/')[0]} is a class, pack with "
            "--class-depth 1."
        )
    least = min(5, count // 3)
    test = max(least, round(0.20 * count))
    val = test + max(least, round(0.16 * count))
    return {
        "test": _chosen(groups[:test], "test", notes),
        "val": _chosen(groups[test:val], "val", notes),
        "train": set[str]().union(*groups[val:]),
    }


def _chosen(groups: list[set[str]], split: str, notes: list[str]) -> set[str]:
    names = set[str]().union(*groups)
    notes.append(f"Chose {len(names)} classes for {split}: {some(sorted(names), 20)}.")
    return names

"""Train, val and test, with no class in two of them."""

import random
from collections import Counter

from fsl.data.sources.pictures import SPLITS
from fsl.errors import UsageError, some

_FEWEST_CLASSES = 6


def complete_splits(found: dict[str | None, set[str]], notes: list[str]) -> dict[str, list[str]]:
    """Each split's sorted classes, given those that a source has in each split or in none."""
    given = {split: set(classes) for split, classes in found.items() if split}
    occurrences = Counter(name for classes in given.values() for name in classes)
    shared = sorted(name for name, count in occurrences.items() if count > 1)
    if shared:
        notes.append(
            f"The splits share classes ({some(shared)}), but few-shot learning is tested on "
            "unseen classes. They were merged, and split again by class."
        )
    if shared or not given:
        given = _split_by_class(set().union(*found.values()), notes)
    elif "train" in given and "val" not in given:
        count = len(given["train"])
        given["val"] = _take(given["train"], min(max(5, count // 5), count // 2), "val", notes)
    return {split: sorted(given[split]) for split in SPLITS if given.get(split)}


def _split_by_class(classes: set[str], notes: list[str]) -> dict[str, set[str]]:
    count = len(classes)
    if count < _FEWEST_CLASSES:
        raise UsageError(
            f"Found {count} class(es): {some(sorted(classes))}. Training needs at least "
            f"{_FEWEST_CLASSES}, two each for training, validation and test.\nThis needs none: "
            "fsl predict timm/vit_small_patch14_dinov2.lvd142m --support FOLDER NEW_IMAGES"
        )
    least = min(5, count // 3)
    test = _take(classes, max(least, round(0.20 * count)), "test", notes)
    val = _take(classes, max(least, round(0.16 * count)), "val", notes)
    return {"train": classes, "val": val, "test": test}


def _take(classes: set[str], count: int, split: str, notes: list[str]) -> set[str]:
    """Move `count` classes, chosen by a fixed seed, into a split of their own."""
    names = sorted(random.Random(0).sample(sorted(classes), count))
    notes.append(f"Chose {count} classes for {split}: {some(names, 20)}.")
    classes.difference_update(names)
    return set(names)

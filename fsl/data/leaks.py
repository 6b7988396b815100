"""What a model was trained on, and a split without any of it."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fsl.data.contents import IDENTITY, Contents, Identities
from fsl.data.likeness import near_pairs
from fsl.data.manifest import SelectedShard, Split
from fsl.data.sources.names import spelling
from fsl.data.sources.splitting import families
from fsl.errors import some
from fsl.records import Settings

Classes = dict[str, str]
"""Each class's name, and the identities of its images in base64."""

# With no pixels to compare, only signatures this near count as one picture.
_SAME_BITS = 12


class TrainedOn(Settings):
    """The models that a model started from included."""

    train: Classes = Field(default_factory=dict)
    val: Classes = Field(default_factory=dict)
    """Those by which its weights were chosen."""
    is_complete: bool = True
    """False if some of its training is not known."""

    @classmethod
    def of(cls, split: Split, contents: Contents) -> Self:
        """`split` is its train or its val split."""
        by_class = contents["identity"][contents["label"].argsort(kind="stable")]
        sizes = np.bincount(contents["label"], minlength=len(split.classes))
        parts = zip(split.classes, np.split(by_class, sizes.cumsum()[:-1]), strict=True)
        classes = {name: _encoded(own) for name, own in parts}
        return cls(train=classes) if split.name == "train" else cls(val=classes)

    def __or__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(
            train=_joined(self.train, other.train),
            val=_joined(self.val, other.val),
            is_complete=self.is_complete and other.is_complete,
        )

    def forbidden_in(self, split: str) -> Classes:
        """Whoever asks for the validation or training classes means to see them."""
        return {"train": {}, "val": self.train}.get(split, _joined(self.train, self.val))


def _encoded(identities: Identities) -> str:
    return base64.b64encode(identities.tobytes()).decode()


def _decoded(text: str) -> Identities:
    return np.frombuffer(base64.b64decode(text), IDENTITY)


def _joined(ours: Classes, theirs: Classes) -> Classes:
    def both(name: str) -> str:
        own, other = _decoded(ours[name]), _decoded(theirs[name])
        return _encoded(np.concatenate([own, other[~np.isin(other["checksum"], own["checksum"])]]))

    return ours | theirs | {name: both(name) for name in ours.keys() & theirs.keys()}


def without_seen(
    parts: Sequence[tuple[Split, Contents]],
    seen: Classes,
    notes: list[str],
) -> tuple[Split, Contents]:
    """One split of all `parts`, less the classes and images in `seen`, and less its own copies."""
    names = [name for split, _ in parts for name in split.classes]
    offsets = np.cumsum([0, *(len(split.classes) for split, _ in parts)])
    contents = np.concatenate([own for _, own in parts])
    contents["label"] += np.repeat(offsets[:-1], [len(own) for _, own in parts]).astype(np.int32)
    labels, owners = contents["label"], _owners(contents["identity"], seen)
    trained = _trained_classes(names, labels, owners, seen)
    if parts[0][0].has_families:
        for members in families([*names, *seen]).values():
            if kin := sorted(members & (trained.keys() | seen.keys())):
                trained = dict.fromkeys(members & set(names), f" (beside {kin[0]})") | trained

    kept = sorted(set(names) - trained.keys())
    numbers = {name: number for number, name in enumerate(kept)}
    labels = np.array([numbers.get(name, -1) for name in names], np.int32)[labels]
    split, reasons = (
        parts[-1][0],
        {"were trained on": owners >= 0, "repeat others": contents["is_copy"]},
    )
    if trained:
        listing = some([name + how for name, how in sorted(trained.items())], 10)
        notes.append(
            f"Left out of {split.name}: {len(trained)} class(es) that the model was "
            f"trained or validated on: {listing}."
        )
    for reason, images in reasons.items():
        if count := (labels[images] >= 0).sum():
            notes.append(f"Left out of {split.name}: {count} image(s) that {reason}.")
        labels[images] = -1
    if len(parts) > 1 or (labels != contents["label"]).any():
        split = _selected([split for split, _ in parts], kept, labels)
    contents["label"] = labels
    return split, contents[labels >= 0]


def _owners(ours: Identities, seen: Classes) -> NDArray[np.int64]:
    """For each of our images, the number of the class in `seen` that has it, or -1."""
    owners, by_class = np.full(len(ours), -1), [*map(_decoded, seen.values())]
    if not (len(ours) and sum(map(len, by_class))):
        return owners
    theirs = np.concatenate(by_class)
    their_labels = np.repeat(np.arange(len(by_class)), [len(own) for own in by_class])
    both = np.concatenate([ours["signature"], theirs["signature"]])
    has_look_alike, match = np.zeros(len(both), bool), np.full(len(ours), -1)
    for block in near_pairs(both, _SAME_BITS):
        first, second = np.sort(block[:, :2]).T
        crosses = (first < len(ours)) & (second >= len(ours))
        match[first[crosses]] = second[crosses]
        has_look_alike[block[~crosses, :2]] = True
    # Among images that all look alike, such as one camera's frames, a near signature says nothing.
    is_sure = (match >= 0) & ~has_look_alike[: len(ours)] & ~has_look_alike[match]
    owners[is_sure] = their_labels[match[is_sure] - len(ours)]
    order = theirs["checksum"].argsort()
    places = order[np.searchsorted(theirs["checksum"], ours["checksum"], sorter=order) % len(order)]
    is_equal = theirs["checksum"][places] == ours["checksum"]
    owners[is_equal] = their_labels[places[is_equal]]
    return owners


def _trained_classes(
    names: list[str], labels: NDArray[np.int32], owners: NDArray[np.int64], seen: Mapping[str, str]
) -> dict[str, str]:
    """Those that have a name in `seen`, or half the images of one. With what to say of each."""
    their_names, spellings = list(seen), {*map(spelling, seen)}
    sizes, trained = np.bincount(labels, minlength=len(names)), {}
    pairs = zip(labels[owners >= 0].tolist(), owners[owners >= 0].tolist(), strict=True)
    for (label, owner), count in Counter(pairs).items():
        if 2 * count >= min(sizes[label], len(_decoded(seen[their_names[owner]]))):
            trained[names[label]] = f" (as {their_names[owner]})"
    return trained | {name: "" for name in names if spelling(name) in spellings}


def _selected(splits: list[Split], classes: list[str], labels: NDArray[np.int32]) -> Split:
    shards, start = [], 0
    for shard in (shard for split in splits for shard in split.shards):
        own = labels[start : (start := start + shard.images)].tolist()
        if counts := dict(sorted(Counter(label for label in own if label >= 0).items())):
            shards.append(SelectedShard(**dict(shard) | {"class_counts": counts, "labels": own}))
    return replace(splits[-1], classes=classes, shards=list(shards))

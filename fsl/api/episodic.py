"""Episodes, for a loop of the user's own."""

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from fsl.api.finding import find_storage
from fsl.api.notebook import PROGRESS
from fsl.errors import UsageError
from fsl.listener import Listener

if TYPE_CHECKING:
    from torch import Tensor

    from fsl.data.opening import Data


class Episode(NamedTuple):
    """Images are [images, 3, H, W] floats from 0 to 1. Labels index `classes`."""

    support: "Tensor"
    support_labels: "Tensor"
    queries: "Tensor"
    query_labels: "Tensor"
    classes: list[str]


def episodes(
    data: "Data",
    split: str | None = None,
    *,
    count: int = 100,
    way: int = 5,
    shot: int = 1,
    queries: int = 15,
    image_size: int = 84,
    augment: Mapping[str, Any] | None = None,
    seed: int = 0,
    storage: str | None = None,
    listener: Listener = PROGRESS,
) -> Iterator[Episode]:
    """The split is decoded once, and held in memory. `augment` takes the keys of a stage's."""
    from dataclasses import replace

    import numpy as np
    import torch

    from fsl.data.augment import Augmentation, to_images
    from fsl.data.episodes import ABSENT
    from fsl.data.leaks import TrainedOn
    from fsl.data.opening import open_data, unseen_split
    from fsl.data.pool import load_pool
    from fsl.evaluation.scoring import Protocol, episodes_of
    from fsl.hardware import Hardware

    task = {"way": way, "shot": shot, "queries": queries, "seed": seed}
    protocol = Protocol.of_request(episodes=max(2, count), **task)
    if not isinstance(augment, Mapping | None):
        raise UsageError(
            'augment is a dict, such as {"min_side": 0.6}, or {} for flips and shifts.'
        )
    augmentation = None if augment is None else Augmentation.of_request(**augment)
    split = split or ("train" if isinstance(data, str | os.PathLike | Mapping) else "all")
    dataset = open_data(data, root := find_storage(storage), listener, split != "all")
    # Not as `evaluate` reads a folder, whose test classes are then all that a model has not seen.
    dataset = replace(dataset, is_from_folder=False)
    images = unseen_split(dataset, split, TrainedOn(), shot, root, listener)
    listener.note_all(images.check_episodes(way, shot))
    if split != "all" and dataset.manifest.splits_are_drawn:
        listener.note(f'These are the {len(images.classes)} {split} classes. "all" gives them all.')
    if images.usable_classes(shot + queries - 1) < images.usable_classes(shot):
        listener.note(f"A class of under {shot + queries} images gives fewer queries.")
    listener.activity("loading images")
    cpu = Hardware(torch.device("cpu"), torch.float32)
    pool = load_pool(replace(images, framing="whole"), image_size, cpu)
    generator = np.random.default_rng([seed, 1])

    def taken(indices: "Tensor") -> "Tensor":
        if augmentation is None:
            return to_images(pool.items[indices]).contiguous()
        draws = torch.from_numpy(augmentation.draw(generator, len(indices), image_size))
        return augmentation.apply(pool.items[indices], draws, image_size).contiguous()

    drawn = episodes_of(pool.labels, protocol).rows(slice(count))
    return (
        Episode(
            taken(support),
            support_labels,
            taken(others[labels != ABSENT]),
            labels[labels != ABSENT],
            [images.classes[number] for number in classes],
        )
        for support, support_labels, others, labels, classes in zip(*drawn, strict=True)
    )

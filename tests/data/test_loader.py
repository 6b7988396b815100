import itertools

import numpy as np
import pytest
import torch

from fsl.data.augment import Augmentation
from fsl.data.episodes import EpisodeShape
from fsl.data.loader import BatchLoader, BatchPlan
from fsl.data.pool import Pool, load_pool
from fsl.data.windows import schedule
from fsl.distributed import ProcessGroup
from fsl.hardware import Hardware
from tests.helpers import pack_folder, write_classes

CPU = Hardware(torch.device("cpu"), torch.float32)


def pack_training_split(tmp_path, sizes, shard_images):
    write_classes(tmp_path / "source/train", sizes)
    write_classes(tmp_path / "source/val", [2, 2], seed=1, prefix="val")
    return pack_folder(tmp_path / "source", tmp_path / "packed", shard_images=shard_images).split(
        "train"
    )


def loader(split, shape, episodes, capacity, group=ProcessGroup(), load=None):  # noqa: B008
    plan = BatchPlan(shape, episodes, 1, Augmentation(), 16, steps=10**6, seed=3)
    load = load or (lambda part: load_pool(part, 16, CPU))
    return BatchLoader(split, plan, load, capacity, CPU.device, group)


@pytest.mark.parametrize("workers", [pytest.param(1, marks=pytest.mark.thorough), 2])
@pytest.mark.parametrize(
    ("sizes", "capacity", "steps"),
    [([100] * 12, 700, 300), ([20] * 60, 500, 600), ([600] * 4 + [60] * 6 + [6] * 14, 1000, 2200)],
    ids=["equal", "twenty-a-class", "hundred-to-one"],
)
def test_windows_reach_every_image_and_draw_classes_equally(
    tmp_path, sizes, capacity, steps, workers
):
    split = pack_training_split(tmp_path, sizes, shard_images=70)
    # Real shards, decoded once, with each image standing for its number.
    labels = {s.file: load_pool(split.only([s]), 16, CPU).labels for s in split.shards}
    numbers = itertools.count()
    ids = {file: torch.tensor([next(numbers) for _ in each]) for file, each in labels.items()}
    loads = []

    def load(part):
        loads.append(part.images)
        files = [shard.file for shard in part.shards]
        return Pool(torch.cat([ids[f] for f in files]), np.concatenate([labels[f] for f in files]))

    images, classes = np.zeros(sum(sizes)), np.zeros(len(sizes))
    for rank in range(workers):
        batches = loader(
            split, EpisodeShape(5, 1, 4), 4, capacity, ProcessGroup(rank, workers), load
        )
        for batch in map(batches, range(steps)):
            np.add.at(images, batch.items.numpy(), 1)
            np.add.at(classes, batch.episodes.classes.numpy(), 1)
    assert len(loads) > 20
    assert max(loads) <= capacity // 2
    assert images.min() > 0
    np.testing.assert_allclose(classes, classes.mean(), rtol=0.25)


def test_a_window_grows_until_it_holds_an_episode(tmp_path):
    split = pack_training_split(tmp_path, [200, 200, 3, 3, 3], shard_images=40)
    for window in itertools.islice(
        schedule(split, EpisodeShape(5, 1, 1), 60, 10, 0, ProcessGroup()), 30
    ):
        assert (window.split.class_sizes() > 1).all()


@pytest.mark.parametrize("capacity", [10_000, 200], ids=["one-window", "several"])
def test_a_feed_that_starts_late_gives_the_same_batches(patterns, capacity):
    split, shape = patterns.split("train"), EpisodeShape(3, 1, 2)
    throughout = list(map(loader(split, shape, 2, capacity), range(30)))
    late = loader(split, shape, 2, capacity)
    for step in range(17, 30):
        torch.testing.assert_close(late(step).tensors(), throughout[step].tensors(), rtol=0, atol=0)
    assert not torch.equal(throughout[0].items, throughout[1].items)


def test_workers_share_out_the_batch_of_one_process(patterns):
    split, shape = patterns.split("train"), EpisodeShape(3, 1, 2)
    whole = loader(split, shape, 4, 10_000)(5)
    halves = [loader(split, shape, 4, 10_000, ProcessGroup(rank, 2))(5) for rank in range(2)]
    assert torch.equal(torch.cat([half.items for half in halves]), whole.items)
    assert torch.equal(torch.cat([half.augmentation for half in halves]), whole.augmentation)

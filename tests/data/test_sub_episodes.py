import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsl.data.episodes import ABSENT, EpisodeShape, Sampler
from fsl.data.sub_episodes import SubEpisodes
from fsl.distributed import ProcessGroup
from tests.helpers import make_spec, worker_of


@given(st.lists(st.integers(4, 9), min_size=6, max_size=9), st.integers(1, 3), st.booleans())
def test_each_is_a_sound_episode_of_the_embedded_images(sizes, shot, mixed_shots):
    labels, generator = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(0)
    wide = Sampler(labels, EpisodeShape(6, shot, 4)).draw(generator, 2)
    drawn = SubEpisodes(30, EpisodeShape(3, shot, 1), mixed_shots)
    episodes, shots = drawn.draw(wide, generator.spawn(2)), set()
    for row, (support, slots, queries, truths, classes) in enumerate(zip(*episodes, strict=True)):
        images = torch.cat([support, queries]).tolist()
        assert len(set(images)) == len(images) and set(images) <= set(wide.images[row // 30].flat)
        used = slots != ABSENT
        assert (labels[support[used]] == classes[slots[used]].numpy()).all()
        assert (labels[queries] == classes[truths].numpy()).all() and len(
            set(classes.tolist())
        ) == 3
        (count,) = set(slots[used].bincount(minlength=3).tolist())
        shots.add(count)
    assert shots == (set(range(1, shot + 1)) if mixed_shots else {shot})


def test_two_workers_draw_between_them_what_one_does(patterns):
    overrides = {"episodic.way": 8, "episodic.shot": 2, "episodic.sub_episodes": 3}
    spec = make_spec(patterns, overrides | {"episodic.mixed_shots": True})

    def drawn(group):
        batch = spec.stages[-1].prepare(worker_of(spec, group=group), {})[1](5)
        return batch.items[batch.episodes.support], batch.episodes.support_labels

    for whole, *parts in zip(
        drawn(ProcessGroup()), drawn(ProcessGroup(0, 2)), drawn(ProcessGroup(1, 2)), strict=True
    ):
        assert len(whole) == 6 and torch.equal(whole, torch.cat(parts))

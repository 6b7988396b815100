import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from fsl.data.episodes import ABSENT, EpisodeShape, Sampler


@given(
    sizes=st.lists(st.integers(0, 12), min_size=3, max_size=9),
    way=st.integers(2, 4),
    shot=st.integers(1, 3),
    queries=st.integers(1, 5),
    rotates=st.booleans(),
)
def test_episodes_are_well_formed(sizes, way, shot, queries, rotates):
    assume(sum(size > shot for size in sizes) >= way)
    generator = np.random.default_rng(0)
    labels = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    draw = Sampler(labels, EpisodeShape(way, shot, queries)).draw(generator, 5)
    episodes = draw.episodes(shot, shot + queries if rotates else 1)
    for support, support_labels, query, query_labels, classes in zip(
        *(field.numpy() for field in episodes), strict=True
    ):
        present = query_labels != ABSENT
        images = [*support, *query[present]]
        assert len(set(images)) == len(images)
        assert len(set(classes)) == way
        assert (labels[support] == classes[support_labels]).all()
        assert (labels[query[present]] == classes[query_labels[present]]).all()
        assert np.bincount(support_labels).tolist() == [shot] * way
        expected = [min(queries, sizes[label] - shot) for label in classes]
        assert np.bincount(query_labels[present]).tolist() == expected


def test_classes_slots_and_images_are_equally_likely():
    labels = np.repeat(np.arange(6), [4, 4, 4, 4, 4, 400])
    draw = Sampler(labels, EpisodeShape(3, 1, 2)).draw(np.random.default_rng(0), 30_000)
    for slot in range(3):
        np.testing.assert_allclose(np.bincount(draw.classes[:, slot]), 5000, rtol=0.06)
    for role in range(3):
        counts = np.bincount(draw.images[..., role].flatten())
        np.testing.assert_allclose(counts[:20], 15_000 / 4, rtol=0.06)
        assert counts[20:].min() > 10


def test_rotation_makes_each_image_a_query_once():
    labels = np.repeat(np.arange(4), 9)
    draw = Sampler(labels, EpisodeShape(4, 4, 1)).draw(np.random.default_rng(0), 1)
    assert sorted(draw.episodes(4, 5).queries.flatten().tolist()) == sorted(draw.images.flatten())

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsl.data.cross_set import Copies
from fsl.data.episodes import EpisodeShape, Sampler

small = st.integers(1, 3)


@given(small, small, small, st.booleans(), st.booleans())
def test_each_class_gains_copies_of_its_own_support_or_queries(shot, queries, count, rotated, same):
    shape, copies = EpisodeShape(3, shot, queries), Copies(count, 4, same)
    draw = Sampler(np.arange(5).repeat(6), shape).draw(np.random.default_rng(0), 2).renumbered()
    before, images = draw.episodes(shot, shot + queries if rotated else 1), draw.images.size
    after, sources, turns = copies.join(before, images, rotated)

    assert len(sources) == 2 * copies.per_episode(shape, rotated)
    assert torch.equal(after.support, before.support)
    assert after.queries.max() < images + len(sources)
    for episode, labels in enumerate(after.query_labels):
        for slot in range(3):
            own = after.queries[episode][labels == slot].numpy()
            real, added = own[:queries], own[queries:] - images
            support = before.support[episode][before.support_labels[episode] == slot].tolist()
            assert (real == before.queries[episode].view(3, -1)[slot].numpy()).all()
            assert len(added) == shot * count
            made = sorted(zip(sources[added].tolist(), turns[added].tolist(), strict=True))
            if same:
                assert {source for source, _ in made} <= set(real)
                assert len(set(made)) == min(shot, queries) * count
            else:
                assert made == [(s, turn) for s in sorted(support) for turn in range(count)]


def test_an_images_ranks_differ_and_all_are_drawn():
    ranks = Copies(3, 8).draw_ranks(np.random.default_rng(0), 800)
    assert all(len(set(row)) == 3 for row in ranks)
    assert np.bincount(ranks.flatten()).min() > 250

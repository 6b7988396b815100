import numpy as np
import pytest
import torch
import webdataset

from fsl.data.pool import load_pool
from fsl.distributed import ProcessGroup
from fsl.erasing import copies
from fsl.erasing.inpainters import telea
from fsl.erasing.masks import THRESHOLD
from fsl.errors import UsageError
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.stages.runner import run_stages
from tests.helpers import (
    EDGE_CONNECT,
    ERASING,
    SMALL_MODELS,
    Notes,
    erased_split,
    flip_a_bit,
    make_spec,
    onnx_inpainter,
    plan_of,
    run_recipe,
    run_until,
    worker_of,
)

CPU = Hardware(torch.device("cpu"), torch.float32)
PLAIN = {"image_size": 32, "episodic.steps": 6}
needs_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU sums in no fixed order")


def weights(spec):
    return load_model(spec.run.model).state_dict()


def all_copies(split):
    pool = load_pool(split, 32, CPU)
    images = np.arange(split.images)
    ranks = (np.full(len(images), rank) for rank in range(split.erased))
    return torch.stack([pool.holes.paint(pool.items, images, rank) for rank in ranks], dim=1)


def loader_of(spec, group=None):
    stages, worker = (
        spec.result().stages,
        worker_of(spec, hardware=CPU, group=group or ProcessGroup()),
    )
    inputs = {"copies": spec.run.storage / stages["erase"].output} if "erase" in stages else {}
    return spec.stages[-1].prepare(worker, inputs)[1]


@needs_cpu
def test_stored_copies_are_the_inpainted_images_and_plain_webdataset_reads_them(patterns):
    spec, result = run_recipe(patterns, ERASING | {"precision": "float32"})
    classifier = load_model(spec.run.storage / result.stages["pretrain"].output)
    originals = load_pool(spec.splits["train"], 32, CPU).items
    eraser = copies.Eraser(classifier, telea, 3, THRESHOLD, 32, CPU)
    expected = [eraser.erase(part) for part in originals.split(16)]
    masks, wanted = (np.concatenate([part[field] for part in expected]) for field in (1, 2))
    assert (wanted != originals.numpy()[:, None]).any((2, 3, 4)).all()
    assert result.stages["erase"].measures["hole_share"] == pytest.approx(masks.mean())
    for k in (1, 3):
        assert (all_copies(erased_split(spec, k)).numpy() == wanted[:, :k]).all()

    split = erased_split(spec, 3)
    urls = [str(split.root / shard.file) for shard in split.shards]
    samples = webdataset.WebDataset(urls, shardshuffle=False).decode("rgb8")
    for sample, its_copies in zip(samples, wanted, strict=True):
        # As docs/erasing.md has it.
        image, bits = sample["png"], sample["masks.npy"]
        holes = np.unpackbits(bits, axis=1, count=image[..., 0].size).view(bool)
        rebuilt = np.stack([image] * len(holes))
        rebuilt[holes.reshape(rebuilt.shape[:3])] = sample["fills.npy"]
        assert (rebuilt == its_copies).all()


def test_a_batch_is_the_controls_with_copies_of_its_support_as_further_queries(patterns):
    spec, _ = run_recipe(patterns, ERASING | {"shot": 2})
    batch, plain = (loader_of(j)(3) for j in (spec, run_recipe(patterns, PLAIN | {"shot": 2})[0]))
    count = len(plain.items)
    assert torch.equal(batch.items[:count], plain.items)
    assert torch.equal(batch.augmentation[:count], plain.augmentation)
    assert len(batch.items) == len(batch.augmentation) == count + 2 * 5 * 2 * 3
    assert len(batch.augmentation[count:].unique(dim=0)) > 30

    stored, pool = all_copies(erased_split(spec, 3)), load_pool(spec.splits["train"], 32, CPU)
    support = batch.items[batch.episodes.support.flatten()]
    added = batch.items[batch.episodes.queries.view(2, 5, -1)[..., 2:].reshape(-1, 3)]
    for image, its_copies in zip(support, added, strict=True):
        (source,) = (pool.items == image).flatten(1).all(1).nonzero()[0]
        assert {c.numpy().tobytes() for c in its_copies} == {
            c.numpy().tobytes() for c in stored[source]
        }

    halves = [loader_of(spec, ProcessGroup(rank, 2))(3) for rank in range(2)]
    for field in range(2):
        whole = batch[field][batch.episodes.queries]
        assert torch.equal(whole, torch.cat([h[field][h.episodes.queries] for h in halves]))


@needs_cpu
def test_a_larger_k_serves_a_smaller_one_with_the_same_result(patterns):
    run_recipe(patterns, ERASING)
    served, result = run_recipe(patterns, ERASING | {"erase.k": 2})
    assert result.reused == ["pretrain", "erase"]
    own, _ = run_recipe(patterns, ERASING | {"erase.k": 2}, name="own", fresh=True)
    torch.testing.assert_close(weights(served), weights(own), rtol=0, atol=0)
    assert run_recipe(patterns, ERASING | {"erase.k": 4})[1].reused == ["pretrain"]
    assert (
        run_recipe(patterns, ERASING | {"erase.k": 4, "episodic.k": 2})[1].reused[-1] == "episodic"
    )


def test_erasing_resumes_after_the_last_whole_shard(patterns, monkeypatch):
    spec, written, original = make_spec(patterns, ERASING), [], copies.write_shard

    def write(root, file, samples):
        written.append(file)
        shard = original(root, file, samples)
        if len(written) == 3:
            raise KeyboardInterrupt
        return shard

    monkeypatch.setattr(copies, "write_shard", write)
    with pytest.raises(KeyboardInterrupt):
        run_stages(spec)
    run_stages(spec)
    files = [shard.file for shard in spec.splits["train"].shards]
    assert written == files[:3] + files[2:]
    assert all_copies(erased_split(spec, 3)).shape[:2] == (240, 3)


@needs_cpu
@pytest.mark.parametrize(
    "overrides",
    [
        EDGE_CONNECT | {"inpainter.steps": 10},
        {"pool_gb": 6e-4, "way": 3, "episodic.optimizer": "muon"},
    ],
    ids=["inpainter", "windows"],
)
def test_a_run_stopped_and_resumed_ends_with_the_same_weights(patterns, overrides):
    alone, _ = run_recipe(patterns, ERASING | overrides, name="alone")
    stopped = make_spec(patterns, ERASING | overrides, name="stopped", fresh=True)
    run_until(stopped, 17)
    assert run_until(stopped, None)[0] == 4
    torch.testing.assert_close(weights(stopped), weights(alone), rtol=0, atol=0)


def test_copies_count_towards_the_pools_budget(patterns):
    # Room for the 240 originals, but not for their copies too.
    budget = 241 * 3 * 32**2
    loader = loader_of(run_recipe(patterns, ERASING | {"pool_gb": budget / 1e9, "way": 2})[0])
    for step in range(40):
        pool, _ = loader.hold(step)
        assert 0 < pool.items.nbytes + pool.holes.nbytes <= budget / 2


@pytest.mark.thorough
def test_every_ablation_trains_other_weights(patterns, tmp_path):
    (tmp_path / "mine.onnx").write_bytes(onnx_inpainter())
    variants = [
        {},
        {"erase.inpainter": "zero"},
        {"erase.inpainter": str(tmp_path / "mine.onnx")},
        {"erase.threshold": 0.5},
        {"episodic.copies": 1},
        {"episodic.rotate_roles": True},
        *({"episodic.erased": mode} for mode in ("same-set", "more-queries", "none")),
        {"episodic.erased": "augmented"},
        *({"model.modulation": part} for part in ("both", "spatial", "channel")),
    ]
    specs = [
        run_recipe(patterns, ERASING | {"episodic.validations": 1} | v, test=False)[0]
        for v in variants
    ]
    sums = {float(weights(spec)["backbone.layers.0.conv.weight"].sum()) for spec in specs}
    assert len(sums) == len(variants)


@pytest.mark.parametrize(("mode", "queries"), [("none", 2), ("more-queries", 5)])
def test_an_ablation_without_copies_erases_nothing(patterns, mode, queries):
    notes, overrides = Notes(), ERASING | EDGE_CONNECT | {"episodic.erased": mode}
    recipe = make_spec(patterns, overrides, listener=notes).recipe
    assert list(recipe.stages) == ["pretrain", "episodic"]
    assert plan_of(recipe).shape.queries == queries
    assert "Skipped the stage erase" in notes.text


@pytest.mark.parametrize("count", [{"episodic.k": 3}, {"erase.k": 3}])
def test_augmented_copies_are_their_sources_under_other_draws(patterns, count):
    spec = make_spec(patterns, count | {"episodic.erased": "augmented"})
    assert list(spec.recipe.stages) == ["pretrain", "episodic"]
    _, loader = spec.stages[-1].prepare(worker_of(spec), {})
    items, draws, episodes = loader(0)
    is_copy = episodes.queries >= loader.plan.originals_per_step
    assert is_copy.sum() == 3 * episodes.support.numel()
    rows, columns = is_copy.nonzero().unbind(1)
    copies = episodes.queries[rows, columns]
    sources = episodes.support[rows, episodes.query_labels[rows, columns]]
    assert torch.equal(items[copies], items[sources])
    assert not torch.equal(draws[copies], draws[sources])


@pytest.mark.parametrize(
    "name", [n for n in SMALL_MODELS if n != "classifier" and "modul" not in n]
)
def test_every_method_takes_copies(patterns, shared_stages, name):
    overrides = ERASING | {"model": SMALL_MODELS[name], "episodic.steps": 2}
    overrides |= {"episodic.validations": 1}
    spec, result = run_recipe(patterns, overrides, test=False, storage=shared_stages)
    assert plan_of(spec.recipe).copies.count == 3
    assert result.stages["episodic"].validation.accuracy > 0.1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"erase.k": 11}, "Lower erase.k"),
        ({"image_size": 16}, "no hole could be cut"),
        ({"erase.inpainter": "telia"}, "Did you mean telea"),
        ({"erase.inpainter": "missing.onnx"}, "missing.onnx does not exist"),
        ({"erase.start": "scratch"}, "needs a classifier"),
        ({"erase.start": "episodic"}, "does not precede"),
        ({"erase.treshold": 0.5}, "Did you mean threshold"),
        ({"episodic.start": "erase"}, "trains no classifier"),
        (
            {"model.method": "forget-update", "episodic.freeze_backbone": True},
            "freeze_backbone=false",
        ),
    ],
)
def test_mistakes_are_refused_before_any_work(patterns, overrides, message):
    with pytest.raises(UsageError, match=message):
        make_spec(patterns, ERASING | overrides)


def test_copies_need_an_erase_stage_and_erasing_a_classifier(patterns):
    with pytest.raises(UsageError, match="Add one with erase"):
        make_spec(patterns, {"episodic.erased": "cross-set"})
    protonet, _ = run_recipe(patterns, PLAIN)
    with pytest.raises(UsageError, match="no classifier of base classes"):
        make_spec(patterns, ERASING | {"erase.start": str(protonet.run.model)})


def test_a_damaged_shard_of_copies_is_erased_again(patterns):
    split = erased_split(run_recipe(patterns, ERASING)[0], 3)
    flip_a_bit(split.root / split.shards[1].file)
    spec, result = run_recipe(patterns, ERASING | {"episodic.lr": 0.002})
    assert result.reused == ["pretrain"] and erased_split(spec, 3).checksums == split.checksums


def test_no_copies_is_the_recipe_without_erasing(patterns):
    assert (
        make_spec(patterns, PLAIN | {"erase.k": 0}).run.name == make_spec(patterns, PLAIN).run.name
    )
    with_stage = make_spec(patterns, {"erase.k": 0, "image_size": 32}, "csei-can")
    assert list(with_stage.recipe.stages) == ["pretrain", "frozen", "episodic"]

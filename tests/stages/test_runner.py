import shutil

import numpy as np
import pytest
import torch

from fsl.config.files import shipped
from fsl.config.overrides import resolve
from fsl.errors import UsageError
from fsl.models.backbones.pretrained import is_timm
from fsl.models.saving import load_model, read_card
from fsl.stages.runner import run_stages
from fsl.storage import DiskLocation
from tests.helpers import (
    flip_a_bit,
    make_spec,
    metrics_of,
    pack_folder,
    run_recipe,
    stepping_stages,
    write_classes,
)


@pytest.fixture
def accesses(monkeypatch):
    """Every read and write, in order."""
    log = []
    for verb in ("read", "write"):

        def logged(self, *arguments, verb=verb, original=getattr(DiskLocation, verb)):  # noqa: B008
            log.append(f"{verb} {self}")
            return original(self, *arguments)

        monkeypatch.setattr(DiskLocation, verb, logged)
    return log


def test_the_test_split_is_opened_only_after_the_model_is_final(patterns, accesses):
    spec, _ = run_recipe(patterns)
    opened = [i for i, access in enumerate(accesses) if f"{patterns.root}/test-0" in access]
    written = [
        i
        for i, access in enumerate(accesses)
        if access.startswith("write") and ".safetensors" in access
    ]
    assert accesses[written[-1]] == f"write {spec.run.model}/model.safetensors"
    assert min(opened) > written[-1]


def test_no_test_never_opens_it_and_scoring_later_trains_nothing(patterns, accesses):
    spec, result = run_recipe(patterns, test=False)
    assert result.test is None and spec.is_finished()
    assert not any(f"{patterns.root}/test-" in access for access in accesses)
    points = len(metrics_of(spec))
    again, scored = run_recipe(patterns)
    assert again.run.folder == spec.run.folder and len(metrics_of(spec)) == points
    assert scored.test.accuracy > 0.6
    assert scored.gain.accuracy == pytest.approx(scored.test.accuracy - scored.baseline.accuracy)


def test_shuffled_labels_score_at_chance(patterns_folder, tmp_path):
    generator = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        files = sorted(patterns_folder.glob(f"{split}/*/*"))
        for index, file in enumerate(generator.permutation(files)):
            folder = tmp_path / f"shuffled/{split}/{split}{index % 6}"
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{index}.png")
    _, result = run_recipe(tmp_path / "shuffled", {"test.episodes": 500})
    assert result.test.accuracy == pytest.approx(0.2, abs=0.025)


@pytest.mark.parametrize(
    ("overrides", "reused"),
    [
        ({"episodic.lr": 0.001}, ["pretrain"]),
        ({"model.distance": "euclidean"}, ["pretrain"]),
        ({"test.episodes": 10}, ["pretrain", "episodic"]),
        ({"pretrain.lr": 0.01}, []),
        ({"seed": 1}, []),
        ({"model.width": 8}, []),
        ({"shot": 2}, []),
    ],
)
def test_a_stage_is_reused_when_nothing_that_it_reads_has_changed(patterns, overrides, reused):
    run_recipe(patterns, test=False)
    spec, result = run_recipe(patterns, overrides, test=False)
    assert result.reused == reused
    assert {point.stage for point in metrics_of(spec)} == {"pretrain", "episodic"} - set(reused)


def test_other_data_and_fresh_reuse_nothing(patterns, glyphs):
    first, _ = run_recipe(patterns)
    card = read_card(first.run.model)
    fresh, result = run_recipe(patterns, fresh=True)
    assert result.reused == [] and fresh.run.folder != first.run.folder
    assert read_card(first.run.model) == card
    assert run_recipe(glyphs)[1].reused == []


def test_a_stage_starts_from_a_model_of_the_users(patterns):
    earlier, _ = run_recipe(patterns)
    stage = {
        "kind": "episodic",
        "steps": 1,
        "batch": 1,
        "lr": 1e-12,
        "start": str(earlier.run.model),
    }
    spec, _ = run_recipe(patterns, {"stages": {"tune": stage}})
    ours, theirs = (dict(load_model(j.run.model).named_parameters()) for j in (spec, earlier))
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(UsageError, match=r"model\.width=16"):
        make_spec(patterns, {"stages": {"tune": stage}, "model.width": 8})


def test_eval_data_supplies_validation_and_test(patterns, glyphs):
    spec, _ = run_recipe(patterns, eval_data=str(glyphs.root))
    assert [split.root for split in spec.splits.values()] == [
        patterns.root,
        glyphs.root,
        glyphs.root,
    ]


def test_an_altered_shard_stops_training_by_name(patterns_folder, tmp_path):
    data = pack_folder(patterns_folder, tmp_path / "packed", shard_images=48)
    flip_a_bit(tmp_path / "packed/train-00003.tar")
    with pytest.raises(UsageError, match=r"train-00003\.tar"):
        run_stages(make_spec(data))


@pytest.fixture(scope="module")
def few_patterns(tmp_path_factory):
    root = tmp_path_factory.mktemp("few")
    for seed, split in enumerate(("train", "val", "test")):
        write_classes(root / "source" / split, [8] * 6, seed=seed, prefix=split)
    return pack_folder(root / "source", root / "packed")


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_recipe_takes_a_step(name, few_patterns, published):
    recipe = resolve(name, {}).recipe
    overrides = {"image_size": 32, "model.width": 8, "validation": {"episodes": 2, "images": 1}}
    overrides |= {f"model.{key}": 16 for key in ("patch_size",) if hasattr(recipe.model, key)}
    if is_timm(recipe.model.backbone):
        overrides["model.backbone"] = next(iter(published))
    smallest = {"steps": 1, "batch": 2, "image_size": None, "queries": 1, "width": 2, "k": 2}
    for stage, settings in recipe.stages.items():
        overrides |= {f"{stage}.{k}": v for k, v in smallest.items() if getattr(settings, k, None)}
    spec, result = run_recipe(few_patterns, overrides, name, test=False)
    assert list(result.stages) == list(recipe.stages)
    assert [point.stage for point in metrics_of(spec)] == stepping_stages(recipe)


@pytest.mark.parametrize("method", ["frn", "bi-frn", "baseline++", "meta-baseline"])
def test_a_stage_starts_from_every_weight_of_the_one_before(method, patterns):
    stage = {"kind": "episodic", "steps": 2, "batch": 1, "queries": 1, "lr": 0.1, "validations": 1}
    stages = {"first": stage, "second": stage | {"lr": 1e-12}}
    overrides = {"model": {"method": method, "width": 8}, "stages": stages}
    spec, result = run_recipe(patterns, overrides | {"validation.episodes": 2}, test=False)
    first, second = (load_model(spec.run.storage / s.output) for s in result.stages.values())
    torch.testing.assert_close(dict(second.named_parameters()), dict(first.named_parameters()))

import shutil

import pytest

from fsl.errors import UsageError
from tests.helpers import Notes, make_spec, plan_of, run_recipe, write_classes, write_folders


def test_a_name_follows_settings_and_data(patterns, patterns_folder, glyphs):
    name = make_spec(patterns).run.name
    assert name.startswith("tiny-")
    assert make_spec(patterns_folder, test=False, workers=2).run.name == name
    others = [make_spec(patterns, {"seed": 1}), make_spec(patterns, budget=0.5), make_spec(glyphs)]
    assert len({name, *(spec.run.name for spec in others)}) == 4


def test_a_taken_name_shows_what_differs(patterns):
    first = make_spec(patterns, name="mine")
    with pytest.raises(UsageError, match=r"episodic.lr: 0.003 before, 0.5 now"):
        make_spec(patterns, {"episodic.lr": 0.5}, name="mine")
    assert make_spec(patterns, name="mine").run.folder == first.run.folder


def test_a_batch_is_raised_to_a_multiple_of_the_workers(patterns):
    notes = Notes()
    stages = make_spec(patterns, {"pretrain.batch": 2}, workers=8, listener=notes).recipe.stages
    fitted = [(s.batch, s.steps, s.lr) for s in stages.values()]
    assert fitted == [(8, 6, 0.1), (8, 12, 0.006)]
    # The weights decay by as much over the stage.
    for ours, given in zip(
        stages.values(), make_spec(patterns, {"pretrain.batch": 2}).stages, strict=True
    ):
        decay = [s.steps * s.lr * s.weight_decay for s in (ours, given)]
        assert decay[0] == pytest.approx(decay[1]) and decay[0] > 0
    assert "Raised episodic.batch from 2 to 8" in notes.text


def test_defaults_yield_to_small_data_and_requests_do_not(tmp_path):
    source, notes = write_classes(tmp_path / "source", [3] * 9), Notes()
    recipe = make_spec(source, recipe="protonet", listener=notes).recipe
    assert (recipe.way, plan_of(recipe).shape.way) == (3, 3)
    assert plan_of(recipe).shape.shot <= 2
    assert "Lowered way from 5 to 3" in notes.text
    assert recipe.stages["pretrain"].steps == 300 * 9 // (2 * 3 * 3)
    asked = make_spec(source, {"pretrain.steps": 999}, recipe="protonet").recipe
    assert asked.stages["pretrain"].steps == 999
    for key in ("way", "episodic.way"):
        with pytest.raises(UsageError, match="need 5 classes"):
            make_spec(source, {key: 5}, recipe="protonet")


@pytest.mark.parametrize(
    ("overrides", "side"),
    [
        ({}, 64),
        ({"image_size": 32}, 32),
        ({"image_size": 128}, 96),
        ({"pretrain.image_size": 20}, 20),
    ],
)
def test_a_shipped_stage_trains_near_the_size_that_is_scored(patterns, overrides, side):
    assert make_spec(patterns, overrides, "protonet").recipe.stages["pretrain"].image_size == side


def test_recipes_and_shots_share_the_pretraining(patterns):
    small = {"image_size": 32, "model.width": 8, "validation.episodes": 2, "queries": 1}
    runs = [("protonet", 1), ("forget-update-frozen", 5), ("snail-frozen", 2)]
    reused = [
        run_recipe(patterns, small | {"shot": shot}, recipe, budget=1e-6, test=False)[1].reused
        for recipe, shot in runs
    ]
    assert reused == [[], ["pretrain"], ["pretrain", "metric"]]


def test_the_pools_size_is_in_a_stages_key_only_if_the_data_is_streamed(patterns):
    large, larger, small, smaller = (
        make_spec(patterns, {"pool_gb": size}).stage_keys["pretrain"] for size in (2, 3, 1e-4, 9e-5)
    )
    assert large == larger and len({large, small, smaller}) == 3


def test_a_run_resumes_with_other_gpu_settings(patterns):
    assert make_spec(patterns, {"gpu.graph": False}).run.folder == make_spec(patterns).run.folder


def test_a_class_that_is_too_small_is_named(patterns_folder, tmp_path):
    source, notes = shutil.copytree(patterns_folder, tmp_path / "source"), Notes()
    write_classes(source / "test", [1], seed=9, prefix="lonely")
    _, result = run_recipe(source, listener=notes)
    assert "lonely000 (1)" in notes.text
    assert result.test.episodes == 50


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"image_size": 8}, {}, "Raise image_size"),
        ({"episodic.start": "scratch", "episodic.freeze_backbone": True}, {}, "only its backbone"),
        ({"shot": 24}, {}, "at least 25 images"),
        ({}, {"budget": 0}, "--budget"),
        ({}, {"name": "../up"}, "--name"),
    ],
)
def test_refused_before_any_work(patterns, overrides, options, message, home):
    with pytest.raises(UsageError, match=message):
        make_spec(patterns, overrides, **options)
    assert not (home / "runs").exists()


def test_no_test_plans_the_run_that_the_same_command_then_tests(tmp_path):
    for split, count in {"train": 6, "val": 6, "test": 3}.items():
        write_folders(tmp_path / "data" / split, [f"{split}{n}" for n in range(count)], 4)
    first, then = (make_spec(tmp_path / "data", test=test) for test in (False, True))
    assert first.recipe.way == 3 and first.run.folder == then.run.folder

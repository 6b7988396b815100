"""No model is scored, unasked, on a class or an image that it was trained on."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsl import api
from fsl.data.opening import open_data, unseen_split
from fsl.data.shards import read_shard
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.models.saving import read_card
from fsl.storage import locate
from tests.helpers import (
    SMALL_MODELS,
    TINY,
    Notes,
    make_spec,
    pack_folder,
    run_recipe,
    save,
    write_classes,
    write_folders,
)

NAMES = [f"kind{n:02}" for n in range(18)]
SHORT = {"pretrain.steps": 1, "episodic.steps": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder, a model that was trained on it, and the classes that it has met."""
    root = tmp_path_factory.mktemp("trained")
    write_folders(root / "source", NAMES, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSL_HOME", str(root / "home"))
        spec, _ = run_recipe(root / "source", SHORT)
    return (
        root / "source",
        spec.run.model,
        {*spec.splits["train"].classes, *spec.splits["val"].classes},
    )


@pytest.fixture
def source(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "source")


def files_in(split):
    return {sample.file for shard in split.shards for sample in read_shard(split, shard)}


def scored(model, data, storage, split="test", listener=None):
    dataset = open_data(str(data), locate(storage), Listener(), for_training=False)
    seen = read_card(model).trained_on
    return unseen_split(dataset, split, seen, 1, locate(storage), listener or Listener())


CHANGES = st.sampled_from(["remove", "rename", "respell", "resize", "nest", "add", "refill"])


@given(st.dictionaries(st.sampled_from(NAMES), CHANGES, max_size=12), st.booleans())
def test_no_trained_class_is_scored_whatever_becomes_of_the_folder(trained, changes, is_packed):
    original, model, met = trained
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSL_HOME", folder)
        source, was = shutil.copytree(original, Path(folder, "source")), {n: n for n in NAMES}
        for name, change in changes.items():
            new = {"respell": name.upper(), "nest": f"{name}/old", "refill": name}.get(
                change, f"x{name}"
            )
            if change in ("add", "nest"):
                write_folders(source, [extra := f"{name}/new" if change == "nest" else new], 4)
                was[extra] = name if change == "nest" else None
            if change == "add":
                continue
            del was[name]
            for file in source.glob(f"{name}/*.jpg"):
                picture = Image.open(file).copy()
                if change == "resize":
                    save(source / new / f"{file.stem}.png", picture.resize((36, 36)))
                elif change != "remove":
                    save(
                        source / new / f"n{file.name}",
                        None if change == "refill" else picture,
                        quality=90,
                    )
                file.unlink()
            was |= {} if change == "remove" else {new: name}
        unseen = {name for name, before in was.items() if before not in met}
        data = pack_folder(source, Path(folder, "packed")).root if is_packed else source
        found = set()
        with suppress(UsageError):
            found = set(scored(model, data, folder).classes)
    assert found <= unseen
    if not is_packed and len(unseen) > 1:
        assert found == unseen


def test_the_card_lists_the_classes_of_the_model_that_it_started_from(trained, source, tmp_path):
    _, model, met = trained
    write_folders(tmp_path / "other", [f"other{n}" for n in range(15)], 4)
    spec, _ = run_recipe(tmp_path / "other", SHORT | {"pretrain.start": str(model)})
    listed = read_card(spec.run.model).trained_on
    assert {*listed.train, *listed.val} == met | {
        *spec.splits["train"].classes,
        *spec.splits["val"].classes,
    }
    assert (
        set(scored(spec.run.model, source, tmp_path, listener=(notes := Notes())).classes)
        == set(NAMES) - met
    )
    assert "13 class(es) that the model was trained or validated on" in notes.text


def test_other_data_is_searched_for_training_classes_and_images(source, tmp_path):
    first, second, *_ = make_spec(source).splits["train"].classes
    other = tmp_path / "other"
    for split in ("val", "test"):
        write_folders(other / split, [f"{split}{n}" for n in range(5)], 4)
        save(
            other / f"{split}/{split}0/planted.png",
            Image.open(source / first / f"{int(split == 'val')}.jpg").resize((40, 40)),
        )
    shutil.copytree(source / second, other / "test/renamed")
    spec = make_spec(source, eval_data=str(other), listener=(notes := Notes()))
    for name in ("val", "test"):
        assert spec.splits[name].classes == [f"{name}{n}" for n in range(5)]
        assert len(files := files_in(spec.splits[name])) == 20 and not any(
            "planted" in f for f in files
        )
    assert (
        f"renamed (as {second})" in notes.text and "1 image(s) that were trained on" in notes.text
    )


def test_new_frames_of_the_same_scene_are_not_taken_for_training_images(tmp_path):
    generator, scene = (
        np.random.default_rng(0),
        np.tile(np.linspace(0, 255, 64)[:, None], (64, 1, 3)),
    )
    for name in NAMES:
        for number in range(4):
            frame = (scene + generator.normal(0, 2, scene.shape)).clip(0, 255).astype(np.uint8)
            save(tmp_path / f"source/{name}/{number}.png", Image.fromarray(frame))
    spec, _ = run_recipe(tmp_path / "source", SHORT)
    assert files_in(scored(spec.run.model, tmp_path / "source", tmp_path)) == files_in(
        spec.splits["test"]
    )


@pytest.mark.stack
def test_evaluation_repeats_the_test_and_scores_trained_classes_only_if_asked(
    trained, source, client, tmp_path
):
    report = api.train(TINY, data=str(source), workers=0, overrides=SHORT)
    again = api.evaluate(report.model, data=str(source), episodes=report.test.episodes)
    assert (again.accuracy, again.ci95, again.checked) == (
        report.test.accuracy,
        report.test.ci95,
        True,
    )
    for name in set(NAMES) - trained[2]:
        shutil.rmtree(source / name)
    with pytest.raises(UsageError, match=r"(?s)13 class.*--include-trained"):
        api.evaluate(report.model, data=str(source))
    asked = api.evaluate(report.model, data=str(source), episodes=50, include_trained=True)
    assert (len(asked.classes), asked.checked) == (13, False)


@pytest.mark.stack
@pytest.mark.parametrize("count", [2, 5, 9])
def test_all_classes_of_a_new_folder_are_scored_however_few(trained, client, tmp_path, count):
    write_folders(tmp_path / "new", [f"new{n}" for n in range(count)], 4)
    report = api.evaluate(str(trained[1]), data=str(tmp_path / "new"), episodes=50)
    assert (len(report.classes), report.way) == (count, min(count, 5))
    if count < 6:
        with pytest.raises(UsageError, match="at least 6"):
            make_spec(tmp_path / "new")


def test_splits_that_a_folder_gives_are_kept(trained, patterns_folder, tmp_path):
    assert scored(trained[1], patterns_folder, tmp_path).classes == [
        f"test{n:03}" for n in range(6)
    ]


@pytest.mark.stack
@pytest.mark.parametrize("count", [2, 3])
def test_a_head_of_five_classes_is_scored_on_fewer(client, patterns, tmp_path, count):
    head = {"model": SMALL_MODELS["forget-update"], "episodic.freeze_backbone": True}
    spec, _ = run_recipe(patterns, head | {"episodic.steps": 150, "episodic.batch": 4}, test=False)
    write_classes(tmp_path / "new", [12] * count, seed=7, prefix="new")
    report = api.evaluate(str(spec.run.model), data=str(tmp_path / "new"), episodes=50, shot=2)
    assert report.way == count and report.accuracy > 0.8

"""What 0.2.0 stored opens, and gives the answers that it gave.

The archive was made by commit 66916c7 on Python 3.11, from generated pictures that are wider than
they are high. It has their folder and its shards; a storage with the run `finished`, and a run with
`seed=1` that was stopped after 14 of its 20 steps; a search that was stopped after three of its
five trials; a saved support; and 0.2.0's own answers, with the weights that it resumed that run to.
"""

import io
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from fsl import api
from fsl.config.files import read_recipe
from fsl.config.overrides import flatten
from fsl.data.manifest import Dataset
from fsl.data.shards import read_shard, write_shard
from fsl.models.saving import read_card
from fsl.records import digest
from fsl.storage import locate
from tests.helpers import Notes, files_by_class, save


@pytest.fixture
def answers(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FSL_STORAGE", str(tmp_path / "storage"))
    return json.loads(Path("answers.json").read_text())


def test_its_recipes_names_mean_what_they_meant():
    """The digests are of 0.2.0's files. Before one of them changes, it goes to config/format1/."""
    expected, found = json.loads(Path(__file__).with_name("recipes.json").read_text()), {}
    for name in expected:
        fields = read_recipe(name, "format1") | {"summary": ""}
        found[name] = digest(sorted(flatten(fields).items()), list(fields["stages"]))[:16]
    assert found == expected and len(found) == 25


def test_the_shards_open_whole(answers):
    dataset = Dataset.open(locate("shards"))
    assert dataset.fingerprint == answers["fingerprint"] and dataset.manifest.format_version == 1
    assert set().union(*files_by_class(dataset).values()) == {
        file.relative_to("photos").as_posix() for file in Path("photos").glob("*/*")
    }


@pytest.mark.parametrize(("support", "head"), [("support.safetensors", None), ("photos", "own")])
def test_the_model_and_the_support_give_the_same_answers(answers, support, head):
    predictor = api.load("finished", support, head=head)
    found = predictor.probabilities(sorted(Path("photos").glob("*/0.png")))
    torch.testing.assert_close(found, torch.tensor(answers["probabilities"]), atol=1e-4, rtol=0)


@pytest.mark.stack
@pytest.mark.parametrize("data", ["shards", "photos"])
def test_the_model_scores_the_same_and_is_held_to_its_runs_data(answers, client, data):
    report = api.evaluate("finished", data=data, episodes=200)
    assert report.accuracy == pytest.approx(answers["accuracy"], abs=1e-3) and report.checked


@pytest.mark.stack
def test_a_model_whose_data_is_gone_is_unchecked(answers, client, fsl):
    shutil.rmtree("storage/data")
    assert api.evaluate("finished", data="shards", episodes=20).checked
    save(Path("photos/kind0/more.png"))
    status, out, _ = fsl("evaluate", "finished", "--data", "photos", "--episodes", 20)
    assert status == 0 and "unchecked" in out


@pytest.mark.stack
def test_the_same_commands_find_their_runs(answers, client):
    resumed = api.train("recipe.yaml", data="photos", workers=0, overrides={"seed": 1})
    assert resumed.name == answers["unfinished"] and resumed.stages["pretrain"].reused is False
    assert resumed.test.accuracy == pytest.approx(answers["resumed_test"], abs=0.005)
    weights = map(
        safetensors.torch.load_file, [f"{resumed.model}/model.safetensors", "resumed.safetensors"]
    )
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)
    finished = api.train("recipe.yaml", data="photos", workers=0, name="finished")
    assert finished.test.accuracy == answers["test"]
    other = api.train("recipe.yaml", data="photos", workers=0, overrides={"seed": 2})
    assert other.fingerprint != finished.fingerprint == resumed.fingerprint
    assert read_card(locate(other.model)).dimensions.preprocessing.framing == "whole"


@pytest.mark.stack
def test_copies_in_shards_of_format_1_are_left_out_of_a_score(answers, client):
    dataset = Dataset.open(locate("shards"))
    split, manifest = dataset.split("test"), json.loads(Path("shards/manifest.json").read_text())
    samples = read_shard(split, split.shards[0])
    Image.open(io.BytesIO(samples[0].image)).save(again := io.BytesIO(), "PNG", compress_level=0)
    shard = write_shard(
        dataset.root, split.shards[0].file, [*samples, replace(samples[0], image=again.getvalue())]
    )
    manifest["splits"]["test"]["shards"] = [shard.model_dump()]
    Path("shards/manifest.json").write_text(json.dumps(manifest))
    report = api.evaluate("finished", data="shards", episodes=200, listener=(notes := Notes()))
    assert report.accuracy == pytest.approx(answers["accuracy"], abs=1e-3)
    assert "1 image(s) that repeat others" in notes.text


@pytest.mark.stack
def test_an_unfinished_search_keeps_its_finished_trials(answers, client):
    files = sorted(Path("storage/runs").glob("tune-*/*/trials/*.json"))
    before = [json.loads(file.read_text()) for file in files]
    stages = set(Path("storage/stages").glob("*/*/model.json"))
    report = api.tune("search.yaml", data="photos", workers=0, listener=(notes := Notes()))
    trials = sorted(report.trials, key=lambda trial: trial.number)
    assert len(before) == 3 and len(trials) == 5 and "goes on" in notes.text
    for old, new in zip(before, trials, strict=False):
        assert (new.params, new.validation.accuracy) == (
            old["params"],
            old["scores"][-1]["accuracy"],
        )
    made = set(Path("storage/stages").glob("*/*/model.json")) - stages
    assert made and all("-t00003-" in str(file) or "-t00004-" in str(file) for file in made)


@pytest.mark.stack
def test_its_runs_are_listed_and_cleaning_leaves_them_whole(answers, client):
    runs = api.runs.list_runs()
    assert [run.status for run in runs] == ["FINISHED", "KILLED", "KILLED"]
    assert api.runs.clean(confirm=bool) == []

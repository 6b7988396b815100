"""`fsl runs` and `fsl train --dry-run`."""

import io
import json

import pytest

from fsl import api
from fsl.data.manifest import Dataset
from fsl.storage import locate
from tests.helpers import ERASING, TINY, TINY_SEARCH, make_spec, run_recipe, run_until

pytestmark = pytest.mark.stack


def train(data, name, overrides=None, **options):
    uri = str(data.root if isinstance(data, Dataset) else data)
    return api.train(TINY, data=uri, workers=0, name=name, overrides=overrides, **options)


def files(home):
    return {name for name in locate(home).sizes() if name.startswith(("runs", "stages", "data"))}


def test_list_and_compare(client, patterns, fsl):
    first, second = train(patterns, "a"), train(patterns, "b", {"episodic.lr": 0.001}, test=False)
    run_until(make_spec(patterns, {"seed": 1}, name="c"), 3)
    rows = {row["name"]: row for row in json.loads(fsl("runs", "list", "--json")[1])}
    assert [rows[name]["status"] for name in "abc"] == ["FINISHED", "FINISHED", "KILLED"]
    assert (rows["a"]["recipe"], rows["a"]["run_id"]) == ("tiny", first.run_id)
    assert rows["a"]["bytes"] > 3 * len((locate(first.model) / "model.safetensors").read())
    assert json.loads(fsl("runs", "--json", "list")[1]) == list(rows.values())
    assert str(first.test) in fsl("runs")[1]

    compared = json.loads(fsl("runs", "compare", "a", "b", "--json")[1])
    assert [run["settings"] for run in compared] == [{"episodic.lr": 0.003}, {"episodic.lr": 0.001}]
    assert str(second.validation) in fsl("runs", "compare", "a", "b")[1]
    train(patterns, "d", {"shot": 2})
    assert "cannot be compared" in fsl("runs", "compare", "a", "d")[1]
    status, _, err = fsl("runs", "compare", "a", "z")
    assert status == 2 and "no run z" in err


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_clean_shows_and_asks(client, patterns, fsl, home, monkeypatch, answer):
    train(patterns, "a")
    before = files(home)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    _, out, err = fsl("runs", "clean", "a")
    assert "the run a" in err and "Deleted nothing" in out and files(home) == before


def test_clean_leaves_all_that_a_kept_run_needs(client, patterns_folder, glyph_folder, fsl, home):
    train(patterns_folder, "gone", ERASING)
    train(glyph_folder, "other-data")
    old = train(patterns_folder, "kept", ERASING | {"episodic.lr": 0.001}, test=False)
    superseded = train(patterns_folder, "again", {"seed": 3})
    train(patterns_folder, "again", {"seed": 3}, fresh=True)
    run_until(stopped := make_spec(patterns_folder, {"seed": 1}, name="stopped"), 25)
    (home / "stages/mine").mkdir()
    (home / "stages/mine/notes.txt").write_text("the user's")

    deleted = json.loads(fsl("runs", "clean", "gone", "other-data", "--yes", "--json")[1])
    assert len(deleted) == 9 and len(list(home.glob("data/*"))) == 1
    assert not locate(superseded.model).sizes() and (home / "stages/mine/notes.txt").exists()
    assert {run.name for run in api.runs.list_runs()} == {"kept", "again", "stopped"}
    assert run_until(stopped, None)[0] == 8
    before = files(home)
    assert train(patterns_folder, "kept", ERASING | {"episodic.lr": 0.001}).stages == old.stages
    assert not any(name.startswith("stages") for name in files(home) - before)
    assert "Deleted nothing" in fsl("runs", "clean", "--yes")[1]


def test_clean_refuses_a_run_that_is_running_or_started_from(client, patterns, fsl):
    first = train(patterns, "first")
    second = make_spec(patterns, {"pretrain.start": first.model}, name="second")
    status, _, err = fsl("runs", "clean", "first", "--yes")
    assert status == 2 and "second starts from first" in err
    with second.run.locked():
        assert "already running" in fsl("runs", "clean", "second", "--yes")[2]


def test_clean_in_a_bucket_keeps_a_search_whole(client, bucket, patterns):
    options = {"data": str(patterns.root), "workers": 0, "storage": f"{bucket}/cleaned"}
    search = api.tune(TINY_SEARCH, overrides={"trials": 2}, test=False, **options)
    api.train(TINY, name="gone", overrides={"seed": 5}, **options)
    deleted = api.runs.clean(["gone"], confirm=bool, storage=options["storage"])
    assert len(deleted) == 3 and not any(locate(each.folder).sizes() for each in deleted)
    assert [run.name for run in api.runs.list_runs(storage=options["storage"])] == [search.name]
    assert api.tune(TINY_SEARCH, overrides={"trials": 2}, **options).best.test


def test_a_dry_run_gives_the_stages_and_leaves_no_run(patterns, fsl, home):
    run_recipe(patterns, {"image_size": 32}, test=False)
    before, keys = files(home), [f"{key}={value}" for key, value in ERASING.items()]
    command = ["train", TINY, *keys, "--data", patterns.root, "--workers", 0, "--dry-run", "--json"]
    short, long = (json.loads(fsl(*command, *more)[1]) for more in ([], ["episodic.steps=600000"]))
    stages = [(stage["name"], stage["steps"], stage["reused"]) for stage in short["stages"]]
    assert stages == [("pretrain", 12, True), ("erase", 0, False), ("episodic", 6, False)]
    assert long["seconds"] > 10 * short["seconds"] > 0 and short["memory_gb"] > 0.1
    assert files(home) == before and not (home / "mlflow.db").exists()


def test_clean_keeps_what_an_erasing_or_any_trial_starts_from(client, patterns, fsl):
    data, size = str(patterns.root), {"image_size": 32}
    first, second = (train(patterns, f"seed{seed}", size | {"seed": seed}) for seed in (1, 2))
    api.erase("seed1", data=data, k=1, workers=0, name="erasing")
    assert "erasing starts from seed1" in fsl("runs", "clean", "seed1", "--yes")[2]
    space = {"space": {"pretrain.start": [first.model, second.model]}, "trials": 2, "rungs": 1}
    api.tune(TINY_SEARCH, data=data, workers=0, test=False, name="search", overrides=space)
    train(patterns, "seed2", {"seed": 3}, fresh=True)
    assert "search starts from seed2" in fsl("runs", "clean", "seed2", "--yes")[2]


def test_a_stage_is_found_again_once_its_fresh_copy_is_cleaned(client, patterns, fsl):
    train(patterns, "kept", ERASING)
    train(patterns, "again", ERASING, fresh=True)
    fsl("runs", "clean", "again", "--yes")
    assert all(stage.reused for stage in train(patterns, "later", ERASING).stages.values())


def test_a_damaged_card_hides_no_run(client, patterns, fsl):
    (locate(train(patterns, "a").model) / "model.json").write(b"{")
    assert "trained it again" in fsl("evaluate", "a", "--data", patterns.root)[2]
    assert [run.name for run in api.runs.list_runs()] == ["a"]
    assert fsl("runs", "clean", "a", "--yes")[0] == 0 and not api.runs.list_runs()

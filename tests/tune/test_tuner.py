"""Whole searches through the API, with a real SQLite store and without a Ray runtime."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from fsl import api
from fsl.data.loader import BatchLoader
from fsl.errors import FslError, UsageError
from fsl.listener import Listener
from fsl.models.saving import read_card
from fsl.stages import worker
from fsl.storage import DiskLocation, locate
from fsl.training.events import EventReader, Metrics, StageStarted
from tests.helpers import TINY, TINY_SEARCH, pack_folder

pytestmark = pytest.mark.stack

PLAIN = {"fixed": {"episodic.steps": 9, "episodic.validations": 1}, "trials": "grid"}


def tune(data, overrides=None, search=TINY_SEARCH, **options):
    return api.tune(search, data=str(data.root), workers=0, overrides=overrides, **options)


def events(home, kind, pattern="*"):
    folders = sorted(home.glob(f"runs/*/{pattern}/events"))
    read = (EventReader(locate(folder)).new_events() for folder in folders)
    return [event for each in read for event in each if isinstance(event, kind)]


def weights(folder):
    return read_card(locate(folder)).weights_sha256


@pytest.fixture
def reads(monkeypatch):
    log, original = [], DiskLocation.read
    monkeypatch.setattr(DiskLocation, "read", lambda self: log.append(self.uri) or original(self))
    return log


def test_a_search_from_end_to_end(client, glyphs, home, tmp_path, reads):
    report = tune(glyphs, test=False)
    assert not any(f"{glyphs.root}/test-" in file for file in reads)
    trials, best = report.trials, report.best
    assert {(t.state, round(t.length, 2)) for t in trials} == {("finished", 1), ("stopped", 0.33)}
    started = [event.stage for event in events(home, StageStarted)]
    assert (started.count("pretrain"), started.count("erase")) == (1, 1)

    leaders = [trial for trial in trials if trial.rescored]
    by_validation = sorted(
        (t for t in trials if t.length == 1), key=lambda t: -t.validation.accuracy
    )
    (own,) = (trial for trial in trials if trial.is_recipe)
    assert own.params == {"episodic.lr": 0.003, "erase.k": 0, "episodic.schedule": "cosine"}
    assert {t.number for t in leaders} == {t.number for t in [*by_validation[:2], own]}
    assert report.gain.accuracy == pytest.approx(best.rescored.accuracy - own.rescored.accuracy)
    assert best.rescored.accuracy == max(trial.rescored.accuracy for trial in leaders)
    seen = api.evaluate(report.name, data=str(glyphs.root), split="val", episodes=50)
    assert seen.accuracy != best.rescored.accuracy

    tested = tune(glyphs)
    assert (tested.run_id, tested.best.number) == (report.run_id, best.number)
    assert [trial.number for trial in tested.trials if trial.test] == [best.number]
    assert len(events(home, StageStarted)) == len(started)
    alone = api.train(best.recipe, data=str(glyphs.root), workers=0, storage=str(tmp_path / "new"))
    assert weights(alone.model) == weights(best.model) and alone.test == tested.best.test

    fixed = {"image_size": 32, "episodic.steps": 9, "episodic.validations": 1}
    plain = api.train(TINY, data=str(glyphs.root), workers=0, overrides=fixed)
    assert all(stage.reused for stage in plain.stages.values())
    assert tested.gain.accuracy == pytest.approx(tested.best.test.accuracy - plain.test.accuracy)

    parent = client.get_run(report.run_id)
    assert f"/runs/{best.run_id}?" in parent.data.tags["mlflow.note.content"]
    assert len(parent.outputs.model_outputs) == 1 and parent.inputs.dataset_inputs
    family = f"tags.mlflow.parentRunId = '{report.run_id}'"
    children = {r.info.run_id: r for r in client.search_runs([parent.info.experiment_id], family)}
    assert set(children) == {trial.run_id for trial in trials}
    assert {run.info.status for run in [parent, *children.values()]} == {"FINISHED"}
    for trial in trials:
        data = children[trial.run_id].data
        assert data.params["episodic.lr"] == str(trial.params["episodic.lr"])
        assert data.metrics["rung_accuracy"] == trial.validation.accuracy
        assert "rung0/episodic/loss" in data.metrics
        assert ("episodic/loss" in data.metrics) == (trial.state == "finished")
    assert parent.data.metrics["test_accuracy"] == tested.best.test.accuracy
    client.download_artifacts(report.run_id, "", str(tmp_path))
    table = json.loads((tmp_path / "leaderboard.json").read_text())
    assert [int(row[0].split()[0]) for row in table["data"]] == [t.number for t in trials]
    assert "episodic lr" in table["columns"] and "." not in "".join(table["columns"])
    assert Image.open(tmp_path / "parameters.png").width > 900
    assert weights(tmp_path / "model") == weights(best.model)
    assert (tmp_path / "best_recipe.yaml").read_bytes() == locate(best.recipe).read()
    assert tune(glyphs) == tested


def test_trials_are_compared_only_after_their_schedules_have_decayed(client, patterns, home):
    space = {"episodic.schedule": ["cosine", "step"]}
    tune(patterns, PLAIN | {"space": space, "episodic.steps": 60}, test=False)
    for number in range(2):
        points = events(home, Metrics, f"*-t{number:05d}-r0-*")
        rates = [point.values["lr"] for point in points]
        assert points[-1].step == 20 and "val_accuracy" in points[-1].values
        assert rates[-1] < 0.02 * max(rates)


@pytest.mark.parametrize("name", ["glyphs", "forget-update", "csei"])
@pytest.mark.thorough
def test_each_key_of_a_shipped_search_changes_the_weights(name, patterns):
    from fsl.config.overrides import resolve
    from fsl.tune.search import resolve_search
    from tests.helpers import run_recipe, stepping_stages

    _, search = resolve_search(name, {})
    small = {"image_size": 32, "model.width": 8, "validation": {"episodes": 2, "images": 1}}
    for stage in stepping_stages(resolve(search.recipe, search.fixed).recipe):
        small |= {
            f"{stage}.{k}": v for k, v in {"batch": 2, "image_size": None, "steps": 1}.items()
        }
    searched = next(key for key in search.space if key.endswith(".schedule")).partition(".")[0]
    small |= {f"{searched}.steps": 4, f"{searched}.validations": 1}
    first, *others = search.probes()
    # One other value of each key.
    probes = {next(k for k in first if probe[k] != first[k]): probe for probe in others[::-1]}
    assert set(probes) == set(search.space)
    trained = {
        weights(
            run_recipe(patterns, search.fixed | small | probe, search.recipe, test=False)[
                0
            ].run.model.uri
        )
        for probe in [first, *probes.values()]
    }
    assert len(trained) == 1 + len(probes)


def test_a_table_scores_every_cell_with_every_seed_beside_the_first_of_its_task(client, glyphs):
    overrides = {"space": {"shot": [1, 2]}, "table": True, "seeds": [3, 4]}
    overrides["variants"] = {"narrow": {"model.width": 8}, "narrower": {"model.width": 4}}
    report = tune(glyphs, PLAIN | overrides | {"published": {"narrow": [50, 60.5]}})
    cells = sorted(report.trials, key=lambda trial: trial.number)
    assert [trial.against for trial in cells] == [None, None, 0, 1]
    for trial in cells:
        assert (trial.length, len(set(trial.test_by_seed))) == (1, 2)
        assert trial.test.accuracy == pytest.approx(sum(trial.test_by_seed) / 2)
        assert trial.gain.accuracy == pytest.approx(trial.test.accuracy - trial.baseline.accuracy)
    for first, other in zip(cells[:2], cells[2:], strict=True):
        assert first.difference is None
        assert other.difference.accuracy == pytest.approx(other.test.accuracy - first.test.accuracy)
        # Student's t for two seeds is 12.7, and their mean's standard error half their distance.
        one, two = (a - b for a, b in zip(other.test_by_seed, first.test_by_seed, strict=True))
        assert other.difference.ci95 > 12.7 * abs(one - two) / 2 > 0

    table = json.loads(
        Path(client.download_artifacts(report.run_id, "leaderboard.json")).read_text()
    )
    rows = {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["data"]}
    assert [rows[number]["published"] for number in "0123"] == ["50.0%", "60.5%", "", ""]
    assert rows["3"]["difference"] == f"{cells[3].difference.as_points()} from trial 1"
    assert rows["3"]["over cosines"] == cells[3].gain.as_points()

    own = PLAIN["fixed"] | {"shot": 2, "seed": 4, "model.width": 8}
    alone = api.train(TINY, data=str(glyphs.root), workers=0, overrides=own)
    assert alone.test.accuracy == cells[1].test_by_seed[1]


def test_a_trial_that_diverges_fails_alone(client, patterns):
    overrides = PLAIN | {"episodic.optimizer": "sgd", "model.distance": "euclidean"}
    report = tune(patterns, overrides | {"space": {"episodic.lr": [1e30, 0.01]}})
    *others, failed = report.trials
    assert failed.state == "failed" and "diverged" in failed.error
    assert len(others) == 2 and not any(trial.error for trial in others)
    assert client.get_run(failed.run_id).info.status == "FAILED"
    with pytest.raises(FslError, match=r"No trial finished.*diverged"):
        tune(patterns, overrides | {"episodic.lr": 1e30, "space": {"episodic.batch": [2, 3]}})


def test_a_trial_that_runs_out_of_memory_fails_alone(client, patterns, monkeypatch):
    original = BatchLoader.__call__

    def loader(self, step):
        return torch.empty(2**60) if self.plan.episodes == 3 else original(self, step)

    monkeypatch.setattr(BatchLoader, "__call__", loader)
    report = tune(patterns, PLAIN | {"space": {"episodic.batch": [2, 3]}}, test=False)
    assert [trial.state for trial in report.trials] == ["finished", "failed"]
    assert "ran out of memory" in report.trials[1].error


@pytest.mark.thorough
def test_a_search_recovers_a_rate_that_is_far_too_low(client, glyphs, tmp_path, fsl):
    stage = "{kind: episodic, steps: 90, batch: 2, queries: 3, optimizer: adam, lr: 0.0001}"
    (tmp_path / "slow.yaml").write_text(
        "{image_size: 16, model: {method: protonet, width: 16}, validation: {episodes: 60},"
        f" test: {{episodes: 200}}, stages: {{episodic: {stage}}}}}"
    )
    space = "{episodic.lr: {low: 0.00003, high: 0.03, log: true}}"
    (tmp_path / "rate.yaml").write_text(f"{{recipe: slow.yaml, trials: 7, space: {space}}}")
    report = tune(glyphs, search=str(tmp_path / "rate.yaml"))
    assert report.best.params["episodic.lr"] > 0.0005 and report.gain.accuracy > report.gain.ci95
    assert [t.state for t in report.trials if t.is_recipe] == ["finished"]
    _, out, _ = fsl("tune", tmp_path / "rate.yaml", "--data", glyphs.root, "--workers", 0)
    assert report.gain.as_gain() in out and "noise" not in out


def test_the_recipe_wins_where_every_searched_value_is_worse(client, glyphs):
    overrides = {"episodic.start": "scratch", "space": {"episodic.lr": [1e-8, 1e-9]}}
    report = tune(glyphs, PLAIN | overrides | {"episodic.steps": 60}, test=False)
    assert report.best.is_recipe and report.best.params == {"episodic.lr": 0.003}
    assert report.gain.accuracy == 0


def test_fresh_reuses_nothing_older_and_its_trials_still_share(client, patterns, home):
    for fresh in (False, True):
        tune(patterns, PLAIN | {"space": {"episodic.lr": [0.01, 0.02]}}, fresh=fresh, test=False)
    assert [event.stage for event in events(home, StageStarted)].count("pretrain") == 2


def test_trials_load_and_embed_their_images_once(client, patterns, monkeypatch):
    loads, original = [], worker.load_pool
    monkeypatch.setattr(worker, "load_pool", lambda s, *a: loads.append(s.name) or original(s, *a))
    head = {"model.method": "forget-update", "model.channel_vector": 2}
    overrides = head | {"episodic.freeze_backbone": True, "space": {"model.filter_size": [2, 4]}}
    report = tune(patterns, PLAIN | overrides | {"rungs": 1}, test=False)
    assert sorted(loads) == ["train", "val"]
    for trial in (trial for trial in report.trials if not trial.is_recipe):
        settings = PLAIN["fixed"] | head | {"episodic.freeze_backbone": True} | trial.params
        alone = api.train(TINY, data=str(patterns.root), workers=0, fresh=True, overrides=settings)
        logged = client.download_artifacts(trial.run_id, "model")
        assert weights(alone.model) == weights(logged)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"space.shot": [1, 2]}, "same validation episodes"),
        ({"space.episodic.lrr": [1, 2]}, "Did you mean lr"),
        ({"space.episodic.schedule": ["step", "linear"]}, "episodic.schedule"),
        ({"space.erase.k": [1, 99]}, "Lower erase.k"),
    ],
)
def test_every_value_is_checked_before_any_work(patterns, home, overrides, message):
    with pytest.raises(UsageError, match=message):
        tune(patterns, overrides)
    assert not list(home.glob("runs/*"))


def test_a_damaged_shard_stops_the_search_and_fails_no_trial(client, patterns_folder, tmp_path):
    data = pack_folder(patterns_folder, tmp_path / "packed")
    shard = tmp_path / "packed/train-00000.tar"
    whole, overrides = shard.read_bytes(), PLAIN | {"space": {"pretrain.lr": [0.01, 0.02]}}
    shard.write_bytes(whole[::-1])
    with pytest.raises(UsageError, match="damaged"):
        tune(data, overrides)
    shard.write_bytes(whole)
    assert "failed" not in {trial.state for trial in tune(data, overrides).trials}


@pytest.fixture
def own_files(tmp_path):
    """A search of two rates, and its recipe's file."""
    (recipe := tmp_path / "own.yaml").write_text(Path(TINY).read_text())
    search = {"recipe": "own.yaml", "space": {"episodic.lr": [0.01, 0.02]}, "rungs": 1}
    (tmp_path / "search.yaml").write_text(json.dumps(search | PLAIN))
    return str(tmp_path / "search.yaml"), recipe


def test_a_recipe_that_is_edited_during_a_search_changes_no_trial(client, patterns, own_files):
    search, recipe = own_files

    class Editor(Listener):
        def activity(self, text, *_):
            if text == "searching":
                recipe.write_text("shot: 2\n" + Path(TINY).read_text())

    ranged = {"space.episodic.lr": {"low": 0.001, "high": 0.01}, "trials": 2}
    report = tune(patterns, ranged, search, test=False, listener=Editor())
    assert {client.get_run(trial.run_id).data.params["shot"] for trial in report.trials} == {"1"}


def test_another_own_value_of_a_searched_key_is_another_search(client, patterns, own_files):
    search, recipe = own_files
    tune(patterns, search=search, test=False)
    recipe.write_text(recipe.read_text().replace("lr: 0.003", "lr: 0.004"))
    trials = tune(patterns, search=search, test=False).trials
    assert [trial.params for trial in trials if trial.is_recipe] == [{"episodic.lr": 0.004}]


def test_the_recipe_is_not_ranked_against_trials_of_another_task(client, patterns):
    report = tune(patterns, PLAIN | {"space": {"way": [3]}}, test=False)
    assert [trial.params for trial in report.trials] == [{"way": 3}] and report.gain is None


def test_a_variant_finds_its_recipe_beside_the_search(own_files, tmp_path):
    from fsl.tune.search import resolve_search

    (tmp_path / "s.yaml").write_text("{recipe: glyphs, variants: {own: {recipe: own.yaml}}}")
    _, search = resolve_search(str(tmp_path / "s.yaml"), {})
    assert search.overrides({"variant": "own"})["recipe"] == str(own_files[1])


def test_trials_that_all_failed_are_tried_again(client, patterns, monkeypatch):
    overrides, original = PLAIN | {"space": {"episodic.batch": [2]}}, BatchLoader.__call__
    api.train(TINY, data=str(patterns.root), workers=0, test=False)
    monkeypatch.setattr(BatchLoader, "__call__", lambda *_: torch.empty(2**60))
    with pytest.raises(FslError, match="No trial finished"):
        tune(patterns, overrides)
    monkeypatch.setattr(BatchLoader, "__call__", original)
    best = tune(patterns, overrides).best
    assert client.get_run(best.run_id).info.status == "FINISHED"


def test_a_winners_model_that_was_lost_comes_back(client, patterns):
    overrides = PLAIN | {"space": {"episodic.lr": [0.01]}}
    report = tune(patterns, overrides)
    before = weights(report.best.model)
    locate(report.best.model).remove_folder()
    tune(patterns, overrides, test=False)
    assert weights(report.best.model) == before and tune(patterns, overrides) == report


def test_a_resumed_trial_is_not_stopped_at_a_rung_that_it_had_passed(client, glyphs, home):
    from fsl.tune.trials import TrialStore

    overrides = {"episodic.start": "scratch", "episodic.steps": 60}
    overrides = PLAIN | overrides | {"space": {"episodic.lr": [0.003, 1e-9]}}
    report = tune(glyphs, overrides, test=False)
    assert report.trials[-1].state == "stopped"
    # As if it had led when it reached that rung, and the search had been interrupted since.
    (outcome,) = home.glob("runs/*/*/outcome.json")
    TrialStore(locate(outcome.parent)).update(report.trials[-1].number, state="running")
    outcome.unlink()
    assert {trial.state for trial in tune(glyphs, overrides, test=False).trials} == {"finished"}

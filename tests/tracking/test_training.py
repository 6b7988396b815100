"""Training and evaluation through the API, with a real SQLite store and without Ray."""

import html
import json
from pathlib import Path

import pytest
import yaml
from PIL import Image

from fsl import api
from fsl.data.loader import BatchLoader
from fsl.errors import FslError, UsageError
from fsl.storage import locate
from tests.helpers import EDGE_CONNECT, ERASING, TINY, write_classes

pytestmark = pytest.mark.stack


def train(data, **options):
    return api.train(TINY, data=str(data.root), workers=0, **options)


def statuses(client):
    runs = client.search_runs([e.experiment_id for e in client.search_experiments()])
    return sorted((run.info.run_name.partition("-")[0], run.info.status) for run in runs)


def test_a_run_holds_all_that_was_promised(client, patterns, tmp_path, monkeypatch):
    (cwd := tmp_path / "cwd").mkdir()
    monkeypatch.chdir(cwd)
    report = train(patterns, overrides={"episodic.lr": 0.002})
    data = client.get_run(report.run_id).data
    assert data.params["stages.episodic.lr"] == "0.002"
    assert data.params["fingerprint.data"] == patterns.fingerprint
    assert data.tags["fsl.version"] and data.tags["fsl.code"]
    assert data.metrics["test_accuracy"] == report.test.accuracy
    assert data.metrics["test_ci95"] == report.test.ci95
    assert data.metrics["test_baseline_accuracy"] == report.baseline.accuracy
    for curve in ("loss", "lr", "images_per_second", "data_wait_share"):
        steps = [
            point.step for point in client.get_metric_history(report.run_id, f"episodic/{curve}")
        ]
        assert sorted(steps) == [*range(1, 25)]
    assert len(client.get_metric_history(report.run_id, "episodic/val_accuracy")) == 3

    client.download_artifacts(report.run_id, "", str(tmp_path))
    assert Image.open(tmp_path / "episode.png").width > 500
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["model"]["width"] == 16
    assert (tmp_path / "model/model.safetensors").exists()
    assert statuses(client) == [(name, "FINISHED") for name in ("episodic", "pretrain", "tiny")]
    assert not list(cwd.iterdir())
    assert train(patterns, overrides={"episodic.lr": 0.002}) == report


def test_a_run_is_as_mlflows_ui_expects_it(client, patterns):
    report = train(patterns, test=False)
    run = client.get_run(train(patterns).run_id)
    (model,) = client.search_logged_models([run.info.experiment_id])
    assert (model.status, model.source_run_id) == ("READY", report.run_id)
    assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
    assert {metric.key for metric in model.metrics} >= {"val_accuracy", "test_accuracy"}
    scored = api.evaluate(model.model_uri, data=str(patterns.root), episodes=50)
    assert scored.accuracy == run.data.metrics["test_accuracy"]
    assert all(metric.dataset_name for metric in model.metrics)
    assert run.data.metrics["system/episodic/peak_memory_gb"] > 0.1
    contexts = {tag.value for each in run.inputs.dataset_inputs for tag in each.tags}
    assert contexts == {"training", "validation", "test"}
    description = run.data.tags["mlflow.note.content"]
    assert f"{scored.accuracy:.2%}" in description
    for name in report.stages:
        assert f"/runs/{run.data.tags[f'fsl.stage.{name}']}/artifacts?" in description
    histories = (client.get_metric_history(report.run_id, key) for key in run.data.metrics)
    assert sum(len(history) == 1 for history in histories) <= 6


def test_a_description_holds_names_as_text_and_the_users_own_stays(client, patterns, tmp_path):
    recipe = tmp_path / "[a](b) <img> *c*.yaml"
    recipe.write_bytes(Path(TINY).read_bytes())
    options = {"data": str(patterns.root), "workers": 0}
    run_id = api.train(str(recipe), test=False, **options).run_id
    description = client.get_run(run_id).data.tags["mlflow.note.content"]
    assert recipe.stem in html.unescape(description)
    assert not any(markup in description for markup in ("[a]", "<img", "*c*"))
    client.set_tag(run_id, "mlflow.note.content", "mine")
    api.train(str(recipe), **options)
    assert client.get_run(run_id).data.tags["mlflow.note.content"] == "mine"


def test_runs_link_to_the_stage_that_they_share(client, patterns):
    first, second = train(patterns), train(patterns, overrides={"episodic.lr": 0.001}, test=False)
    links = [
        client.get_run(report.run_id).data.tags["fsl.stage.pretrain"] for report in (first, second)
    ]
    assert links[0] == links[1]
    assert client.get_run(links[0]).data.params["stage.kind"] == "classify"
    assert second.stages["pretrain"].reused and second.test is None
    assert not [key for key in client.get_run(second.run_id).data.metrics if "test" in key]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (FslError, "FAILED")])
def test_the_status_is_true_and_a_resume_logs_no_step_twice(client, patterns, error, status):
    original = BatchLoader.__call__

    def loader(self, step):
        if step == 14:
            raise error("the cause")
        return original(self, step)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchLoader, "__call__", loader)
        with pytest.raises(error):
            train(patterns)
    assert statuses(client) == [("episodic", status), ("pretrain", "FINISHED"), ("tiny", status)]
    (stopped,) = client.search_runs([client.get_experiment_by_name("fsl").experiment_id])
    assert len(client.get_metric_history(stopped.info.run_id, "episodic/loss")) == 14
    assert ("the cause" in stopped.data.tags.get("fsl.error", "")) == (status == "FAILED")

    report = train(patterns)
    assert report.run_id == stopped.info.run_id
    assert "fsl.error" not in client.get_run(report.run_id).data.tags
    assert statuses(client) == [(name, "FINISHED") for name in ("episodic", "pretrain", "tiny")]
    history = client.get_metric_history(report.run_id, "episodic/loss")
    assert sorted(point.step for point in history) == [*range(1, 25)]


def test_evaluate_repeats_the_test_score_by_folder_name_and_uri(client, patterns):
    report = train(patterns)
    client.create_registered_model("best")
    client.create_model_version("best", f"runs:/{report.run_id}/model", report.run_id)
    for model in (report.model, report.name, f"runs:/{report.run_id}/model", "models:/best/1"):
        again = api.evaluate(model, data=str(patterns.root), episodes=50, against=report.model)
        assert (again.accuracy, again.ci95) == (report.test.accuracy, report.test.ci95)
        assert again.difference.accuracy == again.difference.ci95 == 0
    assert client.get_run(again.run_id).data.metrics["test_accuracy"] == again.accuracy
    assert (
        api.evaluate(report.name, data=str(patterns.root), way=3, shot=5).accuracy > again.accuracy
    )
    with pytest.raises(UsageError, match="Cannot fetch"):
        api.evaluate("runs:/absent/model", data=str(patterns.root))


def artifacts(client, run_id, folder=None):
    return {artifact.path for artifact in client.list_artifacts(run_id, folder)}


def test_evaluate_reports_variances_and_logs_activation_maps(client, patterns):
    report = train(patterns, overrides={"image_size": 32})
    first = report.stages["pretrain"].output
    scored = api.evaluate(report.name, data=str(patterns.root), episodes=50, against=first)
    assert scored.difference.accuracy == pytest.approx(scored.accuracy - scored.against.accuracy)
    assert 0 < scored.variance.intra_class < scored.variance.inter_class < 1
    result = json.loads(Path(client.download_artifacts(scored.run_id, "result.json")).read_text())
    assert result["variance"]["intra_class"] == scored.variance.intra_class
    run, trained = client.get_run(scored.run_id), client.get_run(report.run_id)
    assert f"/runs/{report.run_id}?" in run.data.tags["mlflow.note.content"]
    assert run.inputs.model_inputs[0].model_id == trained.outputs.model_outputs[0].model_id
    assert "activations.png" in artifacts(client, scored.run_id)


def test_erase_makes_copies_that_a_training_then_reuses(client, patterns):
    protonet = train(patterns, overrides={"image_size": 32})
    options = {"data": str(patterns.root), "workers": 0}
    erased = api.erase(protonet.name, k=4, overrides=EDGE_CONNECT, **options)
    assert (erased.images, erased.k) == (240, 4) and 0.01 < erased.hole_share < 0.5
    assert api.erase(protonet.name, k=2, overrides=EDGE_CONNECT, **options).shards == erased.shards
    run = client.get_run(erased.run_id)
    assert run.info.status == "FINISHED" and "erase.png" in artifacts(client, erased.run_id)
    inpainter = run.data.tags["fsl.stage.inpainter"]
    assert client.get_run(inpainter).data.metrics["val_hole_error"] > 0
    assert "output/inpainter.safetensors" in artifacts(client, inpainter, "output")

    csei = train(patterns, overrides=ERASING | EDGE_CONNECT)
    assert [stage.reused for stage in csei.stages.values()] == [True, True, True, False]
    assert csei.stages["erase"].output == erased.shards
    assert "erase.png" in artifacts(client, csei.run_id)
    with pytest.raises(UsageError, match="no classifier of base classes"):
        api.erase(protonet.model, **options)


def test_a_tied_head_refuses_another_way(client, patterns):
    report = train(patterns, overrides={"model.method": "forget-update", "model.channel_vector": 2})
    with pytest.raises(UsageError, match="tied to 5 classes"):
        api.evaluate(report.name, data=str(patterns.root), way=3)


def test_shards_and_storage_in_a_bucket(client, bucket, patterns_folder, patterns):
    packed = api.pack(patterns_folder, f"{bucket}/patterns", shard_images=48)
    assert packed.fingerprint == patterns.fingerprint
    options = {"data": packed.dest, "storage": f"{bucket}/state", "workers": 0}
    remote = api.train(TINY, overrides=ERASING, **options)
    assert remote.model.startswith(f"{bucket}/state/")
    assert remote.test == train(patterns, overrides=ERASING).test
    assert api.erase(remote.name, k=2, **options).shards == remote.stages["erase"].output


def test_a_class_name_stays_text_in_the_picture(client, tmp_path):
    source = write_classes(tmp_path / "source", [3] * 15, prefix="$\\nonsense{$ 猫 ")
    report = api.train(TINY, data=str(source), workers=0, budget=0.1)
    assert "episode.png" in [artifact.path for artifact in client.list_artifacts(report.run_id)]


def test_artifacts_in_a_bucket(client, bucket, patterns, monkeypatch):
    monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", f"{bucket}/artifacts")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in a bucket")
    report = train(patterns)
    assert f"{report.run_id}/artifacts/model/model.json" in locate(f"{bucket}/artifacts").sizes()
    again = api.evaluate(f"runs:/{report.run_id}", data=str(patterns.root), episodes=50)
    assert again.accuracy == report.test.accuracy

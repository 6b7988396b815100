import errno
import os

import pytest
import torch

from fsl.errors import FslError
from fsl.models.saving import load_model
from fsl.reports import Score
from fsl.stages.runner import run_stages
from fsl.training import loop, stepping
from tests.helpers import make_spec, metrics_of, run_recipe, run_until

FORGET_UPDATE = {"model.method": "forget-update", "model.channel_vector": 2, "model.filter_size": 2}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_cpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU sums in no fixed order")


def weights(spec):
    return load_model(spec.run.model).state_dict()


@needs_cpu
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"pool_gb": 200 * 768e-9, "way": 3},
        {"episodic.schedule": "plateau", "episodic.patience": 1, "episodic.validations": 8},
        FORGET_UPDATE | {"episodic.freeze_backbone": True},
    ],
    ids=["plain", "windows", "plateau", "frozen"],
)
def test_a_run_stopped_and_resumed_ends_with_the_same_weights(patterns, overrides, monkeypatch):
    alone, expected = run_recipe(patterns, overrides, name="alone")
    stopped = make_spec(patterns, overrides, name="stopped", fresh=True)
    assert run_until(stopped, 8) == [*range(8)]
    # From here on, a checkpoint follows every point on the curve.
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "_MOST_TIME_IN_CHECKPOINTS", float("inf"))
    assert run_until(stopped, 19) == [*range(6, 12), *range(13)]
    assert run_until(stopped, None) == [*range(13, 24)]

    torch.testing.assert_close(weights(stopped), weights(alone), rtol=0, atol=0)
    assert stopped.run.result().test == expected.test
    losses = [
        {(m.stage, m.step): m.values["loss"] for m in metrics_of(j)} for j in (alone, stopped)
    ]
    assert losses[0] == losses[1]


def test_the_best_validated_weights_are_kept_and_not_the_last(patterns, monkeypatch):
    accuracies, seen, original = iter([0.5, 0.5, 0.3, 0.9, 0.4]), [], loop.Loop.__init__

    def init(self, *arguments):
        original(self, *arguments)

        def validate():
            seen.append({k: v.cpu().clone() for k, v in self.objective.model.state_dict().items()})
            return Score(accuracy=next(accuracies), ci95=0, episodes=2)

        self.validate = validate

    monkeypatch.setattr(loop.Loop, "__init__", init)
    spec, result = run_recipe(patterns)
    torch.testing.assert_close(weights(spec), seen[3], rtol=0, atol=0)
    assert result.stages["episodic"].validation.accuracy == 0.9


def test_divergence_stops_the_run_and_keeps_the_last_checkpoint(patterns, monkeypatch):
    spec, original = make_spec(patterns), stepping.Stepper.__call__
    calls = iter(range(100))
    with monkeypatch.context() as patch:
        patch.setattr(
            stepping.Stepper,
            "__call__",
            lambda self, batch, rate: original(self, batch, 1e38 if next(calls) == 22 else rate),
        )
        with pytest.raises(FslError, match="episodic diverged"):
            run_stages(spec)
    assert run_until(spec, None) == [*range(8, 24)]
    assert all(value.isfinite().all() for value in weights(spec).values())


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(patterns, monkeypatch, home):
    spec, original = make_spec(patterns), os.fsync

    def fsync(file):
        if any(home.glob("runs/*/*/checkpoints/episodic.safetensors")):
            raise OSError(errno.ENOSPC, "No space left on device")
        original(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space left"):
            run_stages(spec)
    assert not list(home.rglob("*.partial"))
    assert run_until(spec, None) == [*range(8, 24)]


def test_a_frozen_backbone_keeps_its_weights_and_statistics(patterns):
    spec, result = run_recipe(patterns, FORGET_UPDATE | {"episodic.freeze_backbone": True})
    before = load_model(spec.run.storage / result.stages["pretrain"].output).backbone.state_dict()
    torch.testing.assert_close(
        load_model(spec.run.model).backbone.state_dict(), before, rtol=0, atol=0
    )


@needs_gpu
@pytest.mark.parametrize("overrides", [{}, FORGET_UPDATE | {"episodic.freeze_backbone": True}])
def test_graphed_and_resumed_steps_follow_eager_ones(patterns, overrides):
    overrides = overrides | {"precision": "float32", "pretrain.lr": 0.01, "episodic.lr": 0.001}
    graphed = make_spec(patterns, overrides, name="graphed")
    run_until(graphed, 22)
    run_stages(graphed)
    eager, _ = run_recipe(patterns, overrides | {"gpu.graph": False}, name="eager", fresh=True)
    ours, theirs = (
        {(m.stage, m.step): m.values["loss"] for m in metrics_of(j)} for j in (graphed, eager)
    )
    assert ours == pytest.approx(theirs, abs=0.03)

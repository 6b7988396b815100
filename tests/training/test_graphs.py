"""What a CUDA graph asks of a step, checked on any device."""

import pytest
import torch

from fsl.hardware import Hardware
from fsl.pipeline.model_stage import ModelTraining
from fsl.pipeline.workshop import Workshop
from fsl.team import Team
from fsl.training.events import EventWriter
from fsl.training.graphs import Trace, can_replay
from fsl.training.stepping import GpuSettings, Stepper
from tests.helpers import SMALL_MODELS, make_job

CPU = torch.device("cpu")


def traces(step, inputs, device=CPU):
    found = [Trace(device) for _ in inputs]
    for trace, each in zip(found, inputs, strict=True):
        with trace:
            step(each)
    return found


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_every_method_takes_the_same_step_each_time_and_reads_nothing_back(name, patterns):
    stage = {"kind": "episodic", "steps": 3, "batch": 2, "queries": 2, "lr": 1, "clip": 1}
    stage |= {"optimizer": "muon", "augment": {"min_side": 0.7, "colour": 0.3, "box": 0.5}}
    if name == "classifier":
        stage = {"kind": "classify", "steps": 3, "batch": 8, "lr": 1, "optimizer": "adam"}
    job = make_job(
        patterns, {"image_size": 32, "model": SMALL_MODELS[name], "stages": {"a": stage}}
    )
    hardware, splits = Hardware.detect(), job.splits
    shop = Workshop(job.recipe, splits["train"], splits["val"], hardware, Team(), EventWriter(None))
    objective, feed = ModelTraining(shop, "a").prepare()
    stepper = Stepper(objective, job.recipe.stages["a"], hardware, Team(), GpuSettings(graph=False))
    stepper(feed(0), 0.01)
    first, second = traces(lambda batch: stepper(batch, 0.01), [feed(1), feed(2)], hardware.device)
    assert any("backward" in call for call in first.calls)
    assert can_replay(first, second)


@pytest.mark.parametrize(
    "step",
    [
        lambda values: values if values.sum() > 0 else -values,
        lambda values: values[values > 0],
        lambda values: values.nonzero(),
        lambda values: values.to("meta"),
        lambda values, counter=iter(range(2)): values * next(counter),  # noqa: B008
    ],
)
def test_a_step_that_python_or_the_host_steers_is_not_replayed(step):
    assert not can_replay(*traces(step, [torch.ones(3), torch.ones(3)]))


def test_other_values_can_be_replayed_and_other_shapes_cannot():
    assert can_replay(*traces(torch.exp, [torch.ones(3), torch.zeros(3)]))
    assert not can_replay(*traces(torch.exp, [torch.ones(3), torch.ones(4)]))

"""What a CUDA graph asks of a step, checked on any device."""

import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from fsl.distributed import ProcessGroup
from fsl.hardware import Hardware
from fsl.models.backbones import first_block
from fsl.training.graphs import Graphed, Trace, can_replay
from fsl.training.stepping import GpuSettings, Stepper
from tests.helpers import SMALL_MODELS, make_spec, worker_of

CPU = torch.device("cpu")


def traces(step, inputs, device=CPU):
    found = [Trace(device) for _ in inputs]
    for trace, each in zip(found, inputs, strict=True):
        with trace:
            step(each)
    return found


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_every_method_takes_the_same_step_each_time_and_reads_nothing_back(
    name, patterns, monkeypatch
):
    # A GPU never takes this path.
    monkeypatch.setattr(first_block, "pays", lambda *_: False)
    stage = {"kind": "episodic", "steps": 3, "batch": 2, "queries": 2, "lr": 1, "clip": 1}
    stage |= {"optimizer": "muon", "augment": {"min_side": 0.7, "colour": 0.3, "box": 0.5}}
    if name == "classifier":
        stage = {"kind": "classify", "steps": 3, "batch": 8, "lr": 1, "optimizer": "adam"}
    spec = make_spec(
        patterns, {"image_size": 32, "model": SMALL_MODELS[name], "stages": {"a": stage}}
    )
    hardware = Hardware.detect()
    objective, loader = spec.stages[0].prepare(worker_of(spec), {})
    stepper = Stepper(
        objective, spec.recipe.stages["a"], hardware, ProcessGroup(), GpuSettings(graph=False)
    )
    stepper(loader(0), 0.01)
    first, second = traces(
        lambda batch: stepper(batch, 0.01), [loader(1), loader(2)], hardware.device
    )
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


class FakeCuda:
    """Stands in for the streams and graphs that this machine may lack. Its captures fail."""

    def __init__(self, monkeypatch):
        self.events = []
        stream = SimpleNamespace(wait_stream=lambda _: None)
        for name in ("Stream", "current_stream", "CUDAGraph"):
            monkeypatch.setattr(torch.cuda, name, lambda: stream)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "set_stream", lambda _: self.events.append("restored"))
        monkeypatch.setattr(torch.cuda, "graph", self.graph)

    def graph(self, *_, **__):
        self.events.append(f"capture, collecting: {gc.isenabled()}")
        raise RuntimeError("operation failed due to a previous error during capture\nMore.")


def test_a_failed_capture_goes_on_without_a_graph_and_says_so(monkeypatch):
    cuda, notes = FakeCuda(monkeypatch), []

    def step(batch):
        return batch.items * 2

    graphed = Graphed(step, step, notes.append, lambda: cuda.events.append("settled"))
    losses = [graphed(SimpleNamespace(items=torch.tensor(n))).item() for n in range(8)]
    assert losses == [2 * n for n in range(8)]
    assert cuda.events == ["settled", "capture, collecting: False", "restored"] and gc.isenabled()
    assert len(notes) == 1 and notes[0].endswith("previous error during capture).")


def test_a_stepper_is_freed_without_the_garbage_collector(patterns):
    spec, hardware = make_spec(patterns), Hardware.detect()
    objective, _ = spec.stages[-1].prepare(worker_of(spec), {})
    arguments = objective, spec.recipe.stages["episodic"], hardware, ProcessGroup(), GpuSettings()
    # The first optimiser's imports keep its frames.
    Stepper(*arguments)
    reference = weakref.ref(Stepper(*arguments))
    assert reference() is None

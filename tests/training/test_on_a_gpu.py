"""What only a real GPU can show."""

import pytest
import torch

from fsl.distributed import ProcessGroup
from fsl.hardware import Hardware
from fsl.training.stepping import GpuSettings, Stepper
from tests.helpers import SMALL_MODELS, make_spec, worker_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")

STAGE = {"kind": "episodic", "steps": 9, "batch": 2, "queries": 2, "lr": 1, "clip": 1}
STAGE |= {"optimizer": "muon", "augment": {"min_side": 0.7, "colour": 0.3, "box": 0.5}}


def losses(spec, hardware, rates, **gpu):
    """With what the stepper noted."""
    stage, notes = spec.stages[0], []
    objective, loader = stage.prepare(worker_of(spec, hardware=hardware), {})
    stepper = Stepper(objective, stage, hardware, ProcessGroup(), GpuSettings(**gpu), notes.append)
    return [stepper(loader(step), rate).item() for step, rate in enumerate(rates)], notes


def spec_of(patterns, name, **stage):
    settings = {"image_size": 32, "precision": "float32", "model": SMALL_MODELS[name]}
    return make_spec(patterns, settings | {"stages": {"only": STAGE | stage}})


@pytest.mark.parametrize("name", [name for name in SMALL_MODELS if name != "classifier"])
def test_a_replayed_step_has_the_loss_of_an_eager_one_and_of_the_cpu(name, patterns):
    spec, gpu = spec_of(patterns, name), Hardware.detect("float32")
    # The weights move only in replayed steps, so a rate that was frozen into the graph shows.
    rates = [0] * 6 + [0.003] * 3
    replayed, notes = losses(spec, gpu, rates)
    assert not notes
    assert replayed == pytest.approx(losses(spec, gpu, rates, graph=False)[0], rel=2e-3)
    assert replayed[-1] != pytest.approx(losses(spec, gpu, [0] * 9)[0][-1], rel=1e-5)
    if name.startswith("emd-sampling"):
        # An image's rounded pixels choose its patches, and each device resamples in its own way.
        spec = spec_of(patterns, name, augment={})
        replayed, _ = losses(spec, gpu, rates)
    cpu = Hardware(torch.device("cpu"), torch.float32)
    assert replayed == pytest.approx(losses(spec, cpu, rates)[0], rel=1e-2)


def test_a_compiled_step_has_the_loss_of_an_eager_one(patterns):
    spec, gpu, rates = spec_of(patterns, "can"), Hardware.detect("float32"), [0.003] * 9
    compiled, notes = losses(spec, gpu, rates, compile=True)
    assert not notes
    assert compiled == pytest.approx(losses(spec, gpu, rates, graph=False)[0], rel=1e-2)

"""The GPU path, as far as it can be followed without a GPU."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from fsl import hardware
from fsl.data.augment import Augmentation
from fsl.data.episodes import Episodes, EpisodeShape, Sampler
from fsl.errors import UsageError
from fsl.hardware import Hardware, gpu_problem
from fsl.models.methods import build, parse_settings
from fsl.models.methods.base import Dimensions
from fsl.stages.runner import run_stages, start_worker
from fsl.training.events import EventReader, Note
from tests.helpers import SMALL_MODELS, make_spec

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs CUDA to fail")


def on_fake_cuda(model):
    for module in model.modules():
        for name, value in module.named_parameters(recurse=False):
            module._parameters[name] = torch.nn.Parameter(torch.empty_like(value, device="cuda"))
        for name, value in module.named_buffers(recurse=False):
            module._buffers[name] = torch.empty_like(value, device="cuda")
    return model


def loss_and_logits(model):
    """Fake tensors have devices and shapes but no values, and refuse to mix devices."""
    augmentation = Augmentation(min_side=0.7, colour=0.3, box=0.5)
    draws = augmentation.draw(generator := np.random.default_rng(0), 30, 32)
    episodes = Sampler(np.arange(30) % 5, EpisodeShape(5, 1, 2)).draw(generator, 2).episodes(1)
    # cuDNN would ask the driver whether it can take a recurrent layer.
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.backends.cudnn.flags(enabled=False),
    ):
        model, pixels = (
            on_fake_cuda(model),
            torch.empty(30, 32, 32, 3, dtype=torch.uint8, device="cuda"),
        )
        episodes = Episodes(*(torch.empty_like(field, device="cuda") for field in episodes))
        images = augmentation.apply(pixels, torch.empty(draws.shape, device="cuda"), 32)
        loss = model.train().training_loss(model.encode(images), episodes)
        # In evaluation MAML selects images by their labels' values, which a fake tensor lacks.
        return loss, model.train(model.keeps_images).logits(model.embed(images), episodes)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_every_method_keeps_its_tensors_on_the_device(name, monkeypatch):
    if name == "gru" and torch.__version__ < "2.12" and not torch.cuda.is_available():
        pytest.skip("this torch runs a fake GRU cell on a real device")
    # For MAML's inner steps. torch's backward pass needs a real device.
    monkeypatch.setattr(torch.autograd, "grad", lambda _, weights, **__: [w * 0 for w in weights])
    settings = parse_settings(SMALL_MODELS[name] | {"global_weight": int(name != "maml")})
    loss, logits = loss_and_logits(
        build(settings, Dimensions(image_size=32, way=5, base_classes=5))
    )
    assert (loss.device.type, loss.shape, logits.device.type, logits.shape) == (
        "cuda",
        (),
        "cuda",
        (2, 10, 5),
    )


def test_a_tensor_that_is_left_on_the_host_is_noticed():
    model = build(
        parse_settings(SMALL_MODELS["protonet"]), Dimensions(image_size=32, way=5, base_classes=5)
    )
    model.compare = lambda prototypes, queries: queries.flatten(2) @ torch.ones(64, 5)
    with pytest.raises(RuntimeError, match="device"):
        loss_and_logits(model)


@without_a_gpu
def test_a_worker_that_was_given_a_gpu_and_finds_none_stops_with_the_cause(patterns):
    with pytest.raises(UsageError, match=r"(?s)given a GPU.*cannot use the GPU: \w.*R580"):
        start_worker(spec := make_spec(patterns), has_gpu=True)
    assert not list(EventReader(spec.run.events).new_events())


@without_a_gpu
def test_a_gpu_that_cannot_be_used_is_reported(patterns, monkeypatch):
    assert gpu_problem() is None
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    run_stages(spec := make_spec(patterns))
    (note,) = (
        event for event in EventReader(spec.run.events).new_events() if isinstance(event, Note)
    )
    assert note.text.startswith("Training on the CPU. torch")


def test_float32_means_no_tf32(monkeypatch):
    monkeypatch.setattr(hardware, "_cuda_problem", lambda: None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert Hardware.detect("float32").dtype == torch.float32
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert Hardware.detect("auto").dtype == torch.bfloat16 and torch.backends.cudnn.allow_tf32

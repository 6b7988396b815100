import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from fsl.models.backbones import Backbone, winograd

SIDES, CHANNELS = st.integers(1, 13), st.integers(1, 4)


@given(st.integers(1, 40), CHANNELS, CHANNELS, SIDES, SIDES, st.booleans())
def test_values_and_gradients_equal_the_direct_convolution(n, inputs, outputs, h, w, is_last):
    torch.manual_seed(0)
    layout = torch.channels_last if is_last else torch.contiguous_format
    maps = torch.randn(n, inputs, h, w).double().contiguous(memory_format=layout).requires_grad_()
    weight = torch.randn(outputs, inputs, 3, 3).double().requires_grad_()
    outer = torch.randn(n, outputs, h, w).double()
    ours, direct = winograd.convolve(maps, weight), functional.conv2d(maps, weight, padding=1)
    results = [(y, *torch.autograd.grad(y, (maps, weight), outer)) for y in (ours, direct)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", ["conv4", "resnet12"])
def test_a_backbone_trains_alike_with_it_in_float32(name, monkeypatch):
    torch.manual_seed(0)
    backbone, images, outputs = Backbone(name, 64, 36), torch.rand(6, 3, 36, 36), []
    for instructions in ("AVX2", "DEFAULT"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda i=instructions: i)
        outputs.append(backbone(images))
    assert not torch.equal(*outputs)
    torch.testing.assert_close(*outputs, rtol=0, atol=1e-3)

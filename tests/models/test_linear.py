import pytest
import torch
from torch.nn import functional

from fsl.models.linear import Linear


@pytest.fixture(autouse=True)
def as_on_amd(monkeypatch):
    monkeypatch.setattr("fsl.models.linear._PREFERS_CONVOLUTION", True)


@pytest.mark.parametrize("leading", [(), (1,), (7,), (2, 3, 50)])
def test_equals_a_matrix_product_in_values_and_gradients(leading):
    torch.manual_seed(0)
    layer, values = Linear(24, 10), torch.randn(*leading, 24, requires_grad=True)
    outputs = layer(values), functional.linear(values, layer.weight, layer.bias)
    torch.testing.assert_close(*outputs)
    inputs, direction = [values, *layer.parameters()], torch.randn_like(outputs[0])
    ours, theirs = (torch.autograd.grad(output, inputs, direction) for output in outputs)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="it needs oneDNN")
def test_a_single_thread_gets_onednn_too():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.profiler.profile() as profile:
            Linear(64, 64)(torch.zeros(1000, 64))
    finally:
        torch.set_num_threads(threads)
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}

import pytest
import torch
from torch.nn import functional

from fsl.models.linear import Linear


@pytest.mark.parametrize("leading", [(), (1,), (7,), (2, 3, 50)])
def test_equals_a_matrix_product_in_values_and_gradients(leading):
    torch.manual_seed(0)
    layer, values = Linear(24, 10), torch.randn(*leading, 24, requires_grad=True)
    outputs = layer(values), functional.linear(values, layer.weight, layer.bias)
    torch.testing.assert_close(*outputs)
    inputs, direction = [values, *layer.parameters()], torch.randn_like(outputs[0])
    ours, theirs = (torch.autograd.grad(output, inputs, direction) for output in outputs)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)

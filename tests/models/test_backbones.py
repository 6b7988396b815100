import pytest
import torch
from torch import nn

from fsl.models.backbones import Backbone
from fsl.models.backbones.conv4 import conv4
from fsl.models.backbones.layers import NormalisedConvolution


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("conv4", (64, 5, 5), 112_832),
        ("conv4-pooled-twice", (64, 19, 19), 112_832),
        ("resnet12", (512, 6, 6), 8_037_696),
        ("resnet12-wide", (640, 5, 5), 12_424_320),
    ],
)
def test_published_shapes_and_sizes(name, shape, parameters):
    backbone = Backbone(name, 64, 84)
    assert backbone.map_shape == shape
    assert sum(parameter.numel() for parameter in backbone.parameters()) == parameters


@pytest.mark.parametrize("training", [True, False])
def test_conv4_equals_the_textbook_order_of_layers(training):
    torch.manual_seed(0)
    fast = conv4(8).double()
    plain = nn.Sequential()
    for layer in fast[::3]:
        for values in (layer.norm.weight, layer.norm.bias, layer.norm.running_mean):
            nn.init.normal_(values)
        nn.init.uniform_(layer.norm.running_var, 0.5, 2)
        plain.extend([layer.conv, layer.norm, nn.ReLU(), nn.MaxPool2d(2)])
    images = torch.randn(3, 3, 36, 36, dtype=torch.float64)
    torch.testing.assert_close(fast.train(training)(images), plain.train(training)(images))


@pytest.mark.parametrize("channels", [2, 8, 15])
def test_a_narrow_strided_shortcut_has_the_values_and_gradients_of_a_plain_one(channels):
    torch.manual_seed(0)
    layer = NormalisedConvolution(channels, channels, kernel=1, stride=2, padding=0)
    maps = torch.randn(9, channels, 21, 21).contiguous(memory_format=torch.channels_last)
    target = torch.randn(9, channels, 11, 11)

    def results(forward, maps):
        values = forward(maps.requires_grad_())
        gradients = torch.autograd.grad((values * target).sum(), [maps, layer.conv.weight])
        return [each.float() for each in (values, *gradients)]

    found = results(layer, maps)
    plain = results(nn.Sequential(layer.conv, layer.norm).double(), maps.detach().double())
    torch.testing.assert_close(found, plain, atol=2e-3, rtol=1e-3)

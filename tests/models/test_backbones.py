import copy

import pytest
import torch
from torch import nn

from fsl.models.backbones import Backbone, first_block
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


def first_block_results(block, forward, images):
    values = forward(images)
    target = torch.randn(values.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad((values * target).sum(), list(block.parameters()))
    return [each.double() for each in (values, *gradients, *block.buffers())]


@pytest.mark.parametrize("pooled_twice", [False, True])
@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (5, 3, 12, 18), (37, 3, 84, 84)])
@pytest.mark.parametrize("has_ties", [False, True])
def test_the_fused_first_block_has_the_values_gradients_and_statistics_of_plain_layers(
    pooled_twice, shape, has_ties
):
    torch.manual_seed(0)
    plain = conv4(5, pooled_twice)[:3].double()
    for values in plain[0].norm.parameters():
        nn.init.normal_(values)
    images, fused = 2 + torch.randn(shape, dtype=torch.float64), copy.deepcopy(plain[0])
    if has_ties:
        images[..., 2:, :] = 1.0
    assert first_block.pays(fused, images)
    torch.testing.assert_close(
        first_block_results(fused, lambda x: first_block.activations(fused, x), images),
        first_block_results(plain, nn.Sequential(*plain), images),
    )


def test_the_fused_first_block_in_bfloat16_is_as_near_to_float32_as_plain_layers():
    torch.manual_seed(0)
    layers = nn.Sequential(*conv4(16)[:3])
    images = nn.functional.interpolate(torch.randn(8, 3, 6, 6) + 1, 32, mode="bilinear")

    def results(is_fused, is_rounded):
        block = copy.deepcopy(layers)

        def forward(images):
            with torch.autocast("cpu", enabled=is_rounded):
                return first_block.activations(block[0], images) if is_fused else block(images)

        return first_block_results(block, forward, images)[:2]

    for exact, plain, fused in zip(
        results(False, False), results(False, True), results(True, True), strict=True
    ):
        assert 0 < (fused - exact).norm() < 1.5 * (plain - exact).norm()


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

import numpy as np
import pytest
import torch

from fsl.erasing import inpainters
from fsl.erasing.adversarial import _contest, _Critic
from fsl.erasing.edge_connect import EdgeConnect, canny
from fsl.erasing.inpainters import OnnxInpainter, hole_error, inpaint
from fsl.errors import UsageError
from fsl.hardware import Hardware
from tests.helpers import EDGE_CONNECT, ERASING, onnx_inpainter, run_recipe

CPU = Hardware(torch.device("cpu"), torch.float32)
MAKERS = {
    "zero": lambda: inpainters.zero,
    "mean": lambda: inpainters.mean_colour,
    "telea": lambda: inpainters.telea,
    "edge-connect": lambda: EdgeConnect(2).as_inpainter(CPU),
    "onnx-fixed": lambda: OnnxInpainter(onnx_inpainter(side=64), "file"),
    "onnx-any-size": lambda: OnnxInpainter(onnx_inpainter(), "file"),
}


def ramps(size=30):
    """Smooth images, with a square hole, no hole, and nothing but hole."""
    across, down = np.meshgrid(*[np.linspace(0, 250, size)] * 2)
    pixels = np.stack([across, down, 250 - down], axis=-1).astype(np.uint8)[None].repeat(3, 0)
    masks = np.zeros((3, size, size), bool)
    masks[0, 3:10, 4:11] = masks[2] = True
    return pixels, masks


@pytest.mark.parametrize("name", MAKERS)
def test_only_holes_change_and_what_they_hid_is_never_seen(name):
    inpainter, (pixels, masks) = MAKERS[name](), ramps()
    copies = inpaint(inpainter, pixels, masks)
    assert copies.dtype == np.uint8 and (copies[~masks] == pixels[~masks]).all()
    assert (copies[0][masks[0]] == 0).all() == (name == "zero")
    other = np.where(masks[..., None], 255 - pixels, pixels)
    assert (inpaint(inpainter, other, masks) == copies).all()


def test_telea_continues_a_gradient():
    pixels, masks = (part[:1] for part in ramps())
    errors = [hole_error(MAKERS[name](), [(pixels, masks)]) for name in ("telea", "mean", "zero")]
    assert errors[0] < 0.06 < 0.2 < errors[1]
    assert errors[2] == pytest.approx(pixels[masks].mean() / 255)


@pytest.mark.parametrize("side", [64, None])
def test_an_onnx_file_gets_its_inputs_in_the_agreed_ranges(side):
    pixels, masks = np.full((1, 30, 30, 3), (40, 120, 200), np.uint8), ramps()[1][:1]
    copies = inpaint(OnnxInpainter(onnx_inpainter(side=side), "file"), pixels, masks)
    assert (copies == pixels).all()


@pytest.mark.parametrize(
    "content",
    [b"not a network", onnx_inpainter(scale=1), onnx_inpainter(image="picture")],
    ids=["garbage", "0-to-1", "other-names"],
)
def test_an_onnx_file_that_breaks_the_contract_is_refused(content):
    with pytest.raises(UsageError, match=r"(?s)mine.onnx cannot inpaint.*from 0 to 255"):
        OnnxInpainter(content, "mine.onnx").check(32)


def test_canny_finds_a_step_but_not_the_rim_of_a_hole():
    greys, known = torch.full((1, 1, 40, 40), 0.9), torch.ones(1, 1, 40, 40)
    greys[..., 30:], known[..., 10:20, 5:15] = 0.2, 0
    rows, columns = canny(greys, known)[0, 0].nonzero().T
    assert len(rows.unique()) == 40 and set(columns.tolist()) <= {29, 30}


def test_in_one_loss_each_side_of_the_contest_moves_only_itself():
    torch.manual_seed(0)
    critic, real, fake = _Critic(3, 2), *torch.rand(2, 4, 3, 16, 16)
    critics, *generators = _contest(critic, real, fake.requires_grad_())
    inputs = [fake, *critic.parameters()]
    for loss, moves_fake in ((critics, False), (sum(generators), True)):
        moved = [g is not None for g in torch.autograd.grad(loss, inputs, allow_unused=True)]
        assert moved == [moves_fake] + [not moves_fake] * (len(inputs) - 1)


@pytest.mark.thorough
def test_edge_connect_learns_to_beat_the_mean_colour(glyphs):
    overrides = ERASING | EDGE_CONNECT | {"inpainter.width": 4, "inpainter.steps": 80}
    _, result = run_recipe(glyphs, overrides | {"erase.k": 1, "inpainter.lr": 0.01}, test=False)
    measures = result.stages["inpainter"].measures
    assert measures["val_hole_error"] < 0.9 * measures["val_mean_colour_error"]

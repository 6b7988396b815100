import re
import sys
from pathlib import Path

import pytest
import torch

from fsl import api
from fsl.errors import UsageError
from fsl.models.saving import load_model, read_card
from tests.helpers import make_spec, run_recipe, run_stages, run_until

DOCS = (Path(__file__).parents[2] / "docs/extending.md").read_text()
MODULE = f"""{re.findall(r"```python\n(.*?)```", DOCS, re.S)[1]}
import pathlib, torch

class Flat(nn.Module):
    image_size = 16

    def __init__(self):
        super().__init__()
        self.fixed = nn.Conv2d(3, 4, 1).requires_grad_(False)
        self.drop, self.used, self.unused = nn.Dropout(0.1), nn.Linear(1024, 24), nn.Linear(24, 9)

    def forward(self, images):
        return self.used(self.drop(self.fixed(images).view(len(images), -1)))

def loaded():
    network = Flat()
    network.load_state_dict(torch.load(pathlib.Path(__file__).with_name("weights.pt")))
    return network

def necked():
    return nn.Sequential(loaded(), nn.Linear(24, 4000))

def partly():
    return nn.Sequential(loaded(), *(nn.Linear(24, 24) for _ in range(4)))

def tokens():
    return nn.Flatten(2)

def pair():
    return nn.AdaptiveMaxPool2d(2, return_indices=True)

instance = Flat()
"""


@pytest.fixture
def module(users_module):
    return users_module("fsl_nets", MODULE)


def own(name):
    return {"model": {"method": "protonet", "backbone": f"fsl_nets:{name}"}}


def test_it_trains_and_predicts_and_an_edit_is_loaded(module, patterns, patterns_folder):
    spec, result = run_recipe(patterns, own("strided"))
    assert result.test.accuracy > 0.8
    predictor = api.load(spec.run.model.uri, patterns_folder / "test")
    assert predictor.predict(patterns_folder / "test/test003/0.png")[0].label == "test003"
    module.write_text(f"{MODULE}\nMORE = 1\n")
    assert load_model(spec.run.model).map_shape[0] == 64
    for old, new in [("GELU", "SiLU"), ("(64, 64)]", "(64, 48)]")]:
        module.write_text(MODULE.replace(old, new))
        with pytest.raises(UsageError, match="fsl_nets no longer computes"):
            load_model(spec.run.model)
    edited, result = run_recipe(patterns, own("strided"))
    assert not result.reused and load_model(edited.run.model).map_shape[0] == 48


def test_with_dropout_and_idle_weights_it_resumes_to_the_same_weights(module, patterns, tmp_path):
    settings = own("Flat") | {"episodic.optimizer": "muon"}
    whole, _ = run_recipe(patterns, settings)
    run_until(broken := make_spec(patterns, settings, storage=tmp_path / "other"), 27)
    run_stages(broken)
    cards = [read_card(spec.run.model) for spec in (whole, broken)]
    assert cards[0].weights_sha256 == cards[1].weights_sha256


def test_with_weights_it_is_a_model_and_is_fine_tuned(module, patterns, patterns_folder):
    make_spec(patterns, own("Flat"))
    torch.save(given := sys.modules["fsl_nets"].Flat().state_dict(), module.with_name("weights.pt"))
    predictor = api.load("fsl_nets:loaded", patterns_folder / "test")
    assert predictor.predict(patterns_folder / "test/test003/0.png")[0].label == "test003"
    with pytest.raises(UsageError, match="random weights"):
        api.load("fsl_nets:Flat")

    overrides = {"model.backbone": "fsl_nets:loaded", "test.episodes": 20}
    spec, result = run_recipe(patterns, overrides, "protonet", budget=0.02)
    assert list(result.stages) == ["episodic"] and result.untrained.accuracy > 0.8
    tuned = load_model(spec.run.model).backbone.layers[0].network.state_dict()
    assert torch.equal(tuned["fixed.weight"], given["fixed.weight"])
    assert 0 < (tuned["used.weight"] - given["used.weight"]).abs().max() < 1e-3
    torch.save({key: 2 * value for key, value in given.items()}, module.with_name("weights.pt"))
    assert make_spec(patterns, overrides, "protonet", budget=0.02).run.name != spec.run.name
    for name, stages in [("necked", 1), ("partly", 2)]:
        spec = make_spec(patterns, own(name) | {"image_size": 16}, "protonet")
        assert len(spec.stages) == stages and not spec.trained_on.is_complete


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (own("tokens"), r"makes \[2, 3, 256\] of images of \[2, 3, 16, 16\]"),
        (own("pair"), "makes a tuple"),
        (own("Absent"), "has nothing called Absent"),
        (own("instance"), "subclass of torch.nn.Module"),
        (own("loaded"), "Cannot build.*weights.pt"),
        (own("Flat") | {"image_size": 20}, "fails on images of 20 px"),
        ({"model.backbone": "os:getcwd"}, "named like fsl_module:Class"),
    ],
)
def test_mistakes(module, patterns, overrides, message):
    with pytest.raises(UsageError, match=message):
        make_spec(patterns, overrides)

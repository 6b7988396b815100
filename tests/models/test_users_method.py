"""The example in docs/extending.md, as a user would run it."""

import re
import sys
from pathlib import Path

import pytest

from fsl import api
from fsl.errors import UsageError
from tests.helpers import make_spec, run_recipe

EXAMPLE = re.search(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/extending.md").read_text(), re.S
)[1]
OWN = {"model": {"method": "fsl_mine:Manhattan", "width": 16, "scale": 0.2}}


@pytest.fixture
def module(users_module):
    return users_module("fsl_mine", EXAMPLE)


def test_it_trains_loads_and_predicts(module, patterns, patterns_folder):
    spec, result = run_recipe(patterns, OWN)
    assert result.test.accuracy > 0.8
    predictor = api.load(spec.run.model.uri, patterns_folder / "test")
    assert predictor.model.settings.scale == 0.2
    assert predictor.predict(patterns_folder / "test/test003/0.png")[0].label == "test003"
    module.write_text(EXAMPLE + "\nEDITED = True\n")
    edited, result = run_recipe(patterns, OWN)
    assert edited.run.name != spec.run.name and result.reused == ["pretrain"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.method": "this:Method"}, "named like fsl_module:Class"),
        ({"model.method": "fsl_absent:Method"}, "PYTHONPATH"),
        ({"model.method": "fsl_mine:torch"}, "no subclass of Method"),
        (OWN | {"model.scal": 1}, "Did you mean scale"),
    ],
)
def test_mistakes(module, patterns, overrides, message):
    with pytest.raises(UsageError, match=message):
        make_spec(patterns, overrides)
    assert "this" not in sys.modules

"""What was deleted or damaged, and can be made again, is."""

import shutil
from pathlib import Path

import pytest

from fsl.models.saving import read_card
from fsl.stages.runner import run_stages
from tests.helpers import ERASING, flip_a_bit, make_spec, run_recipe

HARMS = {
    "deleted": Path.unlink,
    "flipped": flip_a_bit,
    "emptied": lambda file: file.write_bytes(b""),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("file", ["val-00000.tar", "manifest.json", "test-contents.npy"])
def test_a_folders_own_pack(patterns_folder, home, harm, file):
    first = make_spec(patterns_folder)
    (path,) = home.glob(f"data/*/{file}")
    HARMS["emptied" if (file, harm) == ("manifest.json", "flipped") else harm](path)
    spec, result = run_recipe(patterns_folder)
    assert (
        spec.run.folder == first.run.folder
        and spec.splits == first.splits
        and result.test.accuracy > 0.5
    )


@pytest.mark.parametrize("harm", HARMS)
def test_a_model_and_the_stages_behind_it(patterns, home, harm):
    spec, _ = run_recipe(patterns, ERASING)
    weights = read_card(spec.run.model).weights_sha256
    for file in [*home.rglob("model.safetensors"), next(home.glob("stages/*/*/*.tar"))]:
        HARMS[harm](file)
    assert not spec.is_finished()
    run_stages(spec)
    assert spec.is_finished() and read_card(spec.run.model).weights_sha256 == weights


def test_a_stage_that_another_run_would_reuse(patterns, home):
    _, first = run_recipe(patterns)
    shutil.rmtree(home / first.stages["pretrain"].output)
    _, second = run_recipe(patterns, {"episodic.lr": 0.002})
    assert (
        not second.reused
        and second.stages["pretrain"].validation == first.stages["pretrain"].validation
    )

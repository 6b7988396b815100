"""What an edit of the source costs. The edits are made to a copy, which is read and not run."""

import shutil
from pathlib import Path

import pytest

import fsl
from fsl.stages import code_version
from tests.helpers import Notes, make_spec, run_recipe, run_until

RECIPE = {"model.method": "forget-update", "model.channel_vector": 2}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    shutil.copytree(Path(fsl.__file__).parent, tmp_path / "source/fsl")
    monkeypatch.setattr(code_version, "_ROOT", tmp_path / "source")

    def append(file, text):
        with (tmp_path / "source/fsl" / file).open("a") as source:
            source.write(f"\n{text}\n")
        code_version._read.cache_clear()

    yield append
    code_version._read.cache_clear()


@pytest.mark.parametrize(
    ("file", "text", "changed"),
    [
        ("training/loop.py", "# A comment.\n\n'''And a docstring.'''", []),
        ("models/methods/maml.py", "RATE = 2", []),
        ("erasing/masks.py", "RATE = 2", []),
        ("cli/main.py", "RATE = 2", []),
        ("models/methods/forget_update.py", "RATE = 2", ["episodic"]),
        ("models/backbones/resnet12.py", "RATE = 2", []),
        ("models/backbones/conv4.py", "RATE = 2", ["pretrain", "episodic"]),
        ("data/augment.py", "RATE = 2", ["pretrain", "episodic"]),
        ("training/schedules.py", "RATE = 2", ["pretrain", "episodic"]),
    ],
)
def test_a_key_changes_with_what_the_stage_computes(patterns, edit, file, text, changed):
    before = make_spec(patterns, RECIPE, fresh=True).stage_keys
    edit(file, text)
    after = make_spec(patterns, RECIPE, fresh=True).stage_keys
    assert [name for name in before if before[name] != after[name]] == changed


def test_a_finished_run_is_not_passed_off_as_the_new_codes(patterns, edit):
    (old, _), notes = run_recipe(patterns, test=False), Notes()
    edit("training/loop.py", "RATE = 2")
    new, result = run_recipe(patterns, test=False, listener=notes)
    assert result.reused == [] and new.run.name != old.run.name and old.is_finished()
    assert "other code" in notes.text
    assert make_spec(patterns, test=False).run.name == new.run.name
    (old.run.storage / f"runs/{old.run.name}").remove_folder()
    assert make_spec(patterns, test=False).run.folder == new.run.folder
    assert make_spec(patterns, test=False, fresh=True).run.name == new.run.name


def test_an_unfinished_run_goes_on_says_so_and_lends_its_stages_to_no_other(patterns, edit):
    run_until(old := make_spec(patterns), 25)
    edit("training/loop.py", "RATE = 2")
    new = make_spec(patterns, listener=(notes := Notes()))
    assert new.run.folder == old.run.folder and "goes on" in notes.text
    assert run_until(new, None)[0] == 8
    assert run_recipe(patterns, name="other")[1].reused == []

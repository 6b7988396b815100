import json
import os
import subprocess
import sys

import pytest

from tests.helpers import TINY, write_folders


def imported_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_imports_nothing_heavy():
    code = "from fsl.cli.main import app; app(['--help'], standalone_mode=False)"
    assert not imported_by(code) & {"torch", "numpy", "pydantic", "ray", "mlflow"}


def test_the_engine_imports_neither_ray_nor_mlflow():
    assert not imported_by("import fsl.stages.planning") & {"ray", "mlflow", "boto3"}


def test_pack(fsl, patterns_folder, patterns, tmp_path):
    status, out, _ = fsl("pack", patterns_folder, tmp_path / "packed", "--json")
    report = json.loads(out)
    assert (status, report["fingerprint"]) == (0, patterns.fingerprint)
    examples = ["train000", "train001", "train002"]
    counts = {"classes": 10, "images": 240, "shards": 1}
    assert report["splits"]["train"] == counts | {"examples": examples}


def test_recipes(fsl):
    listing = json.loads(fsl("recipes", "--json")[1])
    assert {"glyphs", "protonet", "forget-update"} <= {row["name"] for row in listing}
    assert all(row["summary"] for row in listing)
    assert "filter_size: 16" in fsl("recipes", "forget-update")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "protonet", "--workers", 0], "needs --data"),
        (["train", "glyph"], "Did you mean glyphs"),
        (["train", "protonet", "--workers", 0, "--data", "absent"], "does not exist"),
        (["train", "protonet", "--workers", 0, "--data", "ftp://host/data"], "neither a path nor"),
        (["pack", "\x1b[2J[bold]", "out"], r"\x1b[2J[bold] does not exist"),
        pytest.param(
            ["evaluate", "absent", "--data", "."], "not a folder with", marks=pytest.mark.stack
        ),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(fsl, arguments, message):
    status, out, err = fsl(*arguments)
    assert (status, out) == (2, "")
    assert message in err and "Traceback" not in err


@pytest.mark.stack
def test_more_workers_than_this_machine_has_are_refused(fsl, patterns):
    status, _, err = fsl("train", TINY, "--data", patterns.root, "--workers", 9999)
    assert status == 2 and "Lower --workers" in err


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    write_folders(tmp_path / "source", [f"é{number}" for number in range(6)])
    command = [sys.executable, "-m", "fsl", "pack", tmp_path / "source", tmp_path / "packed"]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\xe9" in shown

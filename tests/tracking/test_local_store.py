"""The store on this machine, through interruptions, moves and a full disk."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fsl import api
from tests.helpers import TINY, TINY_SEARCH

pytestmark = pytest.mark.stack

KILLED_HALF_WAY = """
import itertools, os, sqlalchemy
statements = itertools.count()
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.lstrip().startswith("CREATE TABLE") and next(statements) == 12:
        connection.connection.commit()
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    "opening",
    [
        "from fsl.tracking.store import Store; Store()",
        "import mlflow; from fsl.tracking.store import tracking_uri as u; mlflow.MlflowClient(u())",
    ],
    ids=["by fsl", "as 0.2.0 left it"],
)
def test_a_kill_while_the_store_is_made_leaves_one_that_works(home, opening):
    from fsl.tracking.store import Store

    home.mkdir()
    assert subprocess.run([sys.executable, "-c", KILLED_HALF_WAY + opening]).returncode == -9
    store = Store()
    run = store.client.create_run(store.runs).info.run_id
    assert Store().client.get_run(run).info.status == "RUNNING"
    assert sorted(file.name for file in home.iterdir()) == ["locks", "mlflow.db"]


def test_a_moved_home_keeps_its_runs_and_their_artifacts(client, home, patterns, monkeypatch):
    from fsl.tracking.store import Store

    options = {"data": str(patterns.root), "workers": 0}
    first = api.train(TINY, **options)
    monkeypatch.setenv("FSL_HOME", str(moved := shutil.move(home, home.with_name("new home"))))
    again = api.train(TINY, **options)
    assert again.run_id == first.run_id and Path(again.model).is_relative_to(moved)
    scored = api.evaluate(f"runs:/{first.run_id}", data=options["data"], episodes=50)
    assert scored.accuracy == first.test.accuracy and not home.exists()
    assert Store().client.list_artifacts(scored.run_id)


ON_A_SMALL_DISK = """
mount -t tmpfs -o size=60m tmpfs "$FSL_HOME" || exit 77
cp "$STORE" "$FSL_HOME"
"$@" >/dev/null 2>"$OUT/said" &
until compgen -G "$FSL_HOME/$BEGUN" >/dev/null; do kill -0 $! || exit 1; sleep 0.01; done
cat /dev/zero >"$FSL_HOME/filler" 2>/dev/null
wait $!
echo $? >"$OUT/status"
rm "$FSL_HOME/filler"
"$@" >"$OUT/report"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "train",
        pytest.param("train on Ray", marks=[pytest.mark.ray, pytest.mark.thorough]),
        pytest.param("tune", marks=pytest.mark.thorough),
        "pack",
    ],
)
def test_a_full_disk_stops_the_work_which_goes_on_once_there_is_room(
    home, tmp_path, empty_store, patterns, glyph_folder, command
):
    data = ["--data", patterns.root, "--workers", int("Ray" in command)]
    arguments, begun = {
        "train": (
            [TINY, "episodic.steps=360", "episodic.validations=12", *data],
            "runs/*/*/checkpoints/epi*",
        ),
        "tune": ([TINY_SEARCH, "trials=4", *data], "runs/*/*/trials/*1.json"),
        "pack": ([glyph_folder, home / "packed", "--shard-images", 2], "packed/*.tar"),
    }[name := command.split()[0]]
    home.mkdir()
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk is mounted in a namespace of its own")
    script = [
        "unshare",
        "-rm",
        "bash",
        "-c",
        ON_A_SMALL_DISK,
        "-",
        sys.executable,
        "-m",
        "fsl",
        name,
    ]
    given = {"STORE": str(empty_store), "OUT": str(tmp_path), "BEGUN": begun}
    subprocess.run(
        [*script, *map(str, arguments), "--json"], env=os.environ | given, timeout=400, check=True
    )
    said = (tmp_path / "said").read_text()
    assert (tmp_path / "status").read_text() == "1\n", said
    assert "No space is left on the disk" in said and "Traceback" not in said and "away" not in said
    assert json.loads((tmp_path / "report").read_text())["fingerprint"]

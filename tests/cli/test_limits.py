"""A request past a limit is refused before it takes time or memory."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import TINY, TINY_SEARCH

BILLION = 10**9
LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40)
)
KEYS = (
    *("episodic.steps", "episodic.batch", "episodic.queries", "episodic.validations"),
    *("episodic.image_size", "episodic.sub_episodes", "test.episodes", "validation.episodes"),
    *("image_size", "way", "shot", "queries", "model.width", "erase.k"),
)
GRID = {f"k{n}": [*range(40)] for n in range(5)}
SEQUENCES = ["train", TINY, "model.method=forget-update"]
REQUESTS = {
    **{key: (["train", TINY, f"{key}={BILLION}"], "less than or equal to") for key in KEYS},
    "budget": (["train", TINY, "--budget", BILLION], "limit of 10,000,000 steps"),
    "pixels": (["train", TINY, "image_size=1024", "pretrain.batch=5000"], "limits are"),
    "scored": (["train", TINY, "test.episodes=100000", "queries=5000"], "limit is 50,000,000"),
    "filters": ([*SEQUENCES, f"model.filter_size={BILLION}"], "less than or equal to"),
    "parameters": ([*SEQUENCES, "model.channel_vector=4096"], "parameters, and the limit"),
    "aliases": (["train", "laughs.yaml"], "aliases written out"),
    "merges": (["tune", "merges.yaml"], "aliases written out"),
    "cycle": (["train", TINY, "summary=&a [*a]"], "aliases written out"),
    "nesting": (["train", TINY, "summary=" + "[" * 5000], "nested too deeply"),
    "grid": (["tune", TINY_SEARCH, "trials=grid", f"space={GRID}"], "limit, with each"),
    "size": (["pack", ".", "packed", "--size", BILLION], "less than or equal to 8192"),
}
SCRIPT = """
import contextlib, io, json, resource, sys
from fsl.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, (4_000_000_000,) * 2)
for name, arguments in json.load(sys.stdin).items():
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main(arguments)
        except SystemExit as stop:
            print(json.dumps([name, stop.code, said.getvalue()]))
"""


@pytest.fixture(scope="module")
def refusals(patterns, tmp_path_factory):
    """One process makes all the requests, under a cap on its memory."""
    folder = tmp_path_factory.mktemp("limits")
    (folder / "laughs.yaml").write_text(LAUGHS)
    (folder / "merges.yaml").write_text(MERGES)
    data = ["--data", patterns.root, "--workers", 0, "--storage", folder]
    requests = {
        name: [*map(str, own + data * (own[0] != "pack"))] for name, (own, _) in REQUESTS.items()
    }
    environment = os.environ | {"FSL_HOME": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"cwd": folder, "env": environment, "text": True, "timeout": 200}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], input=json.dumps(requests), **options
    )
    return {name: rest for name, *rest in map(json.loads, output.splitlines())}


@pytest.mark.parametrize("name", REQUESTS)
def test_it_is_refused_by_a_stated_limit(refusals, name):
    status, said = refusals[name]
    assert status == 2 and REQUESTS[name][1] in said, said


@pytest.mark.stack
@pytest.mark.parametrize(
    "options", [["--episodes", BILLION], ["--episodes", 90_000, "--queries", 9000]]
)
def test_an_evaluation_too(fsl, tiny_model, patterns, options):
    status, _, said = fsl("evaluate", tiny_model, "--data", patterns.root, *options)
    assert status == 2 and ("100000" in said or "50,000,000" in said)

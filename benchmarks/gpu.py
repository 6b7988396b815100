"""All that needs a GPU: the engine's tests, the speed of its steps, and the runs of gpu.yaml.

python -m benchmarks.gpu SHARDS WORK [KEY=VALUE ...] [--only PATTERN ...]

It stops after --minutes, and the same command goes on. Each piece leaves WORK/NAME.json, and its
output in WORK/NAME.log. The overrides are for every run. Needs neither Ray nor MLflow.
"""

import argparse
import fnmatch
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

PYTHON = [sys.executable, "-m"]


class Piece(NamedTuple):
    command: list[str]
    after: str | None = None
    is_alone: bool = False


def pieces_of(plan, data, work, options):
    pieces = {
        "tests": Piece([*PYTHON, "benchmarks.gpu_tests", f"{work}/tests.json"], is_alone=True),
        "speed": Piece([*PYTHON, "benchmarks.gpu_speed", data, f"{work}/speed.json"], None, True),
    }
    for name, run in yaml.safe_load(plan.read_text()).items():
        recipe, after = run.pop("recipe"), run.pop("after", None)
        assignments = [f"{key}={json.dumps(value)}" for key, value in run.items()]
        places = [data, f"{work}/storage", f"{work}/{name}.json"]
        command = [*PYTHON, "benchmarks.engine", *places, recipe, *assignments, *options]
        pieces[name] = Piece(command, after)
    return pieces


def run(pieces, work, at_once, deadline):
    """Several runs share the GPU, so that it works while one loads, compiles or erases."""

    def is_done(name):
        return (work / f"{name}.json").exists()

    waiting, running = [name for name in pieces if not is_done(name)], {}
    try:
        while time.monotonic() < deadline:
            for name in [name for name, process in running.items() if process.poll() is not None]:
                print(name, "is done" if is_done(name) else "failed", flush=True)
                del running[name]
            ready = [name for name in waiting if not (a := pieces[name].after) or is_done(a)]
            if not (ready or running):
                break
            together = [*running, *ready[:1]]
            room = 1 if any(pieces[name].is_alone for name in together) else at_once
            if ready and len(together) <= room:
                waiting.remove(name := ready[0])
                with open(work / f"{name}.log", "a") as log:
                    running[name] = psutil.Popen(
                        pieces[name].command, stdout=log, stderr=subprocess.STDOUT
                    )
            time.sleep(0.1)
    finally:
        for process in running.values():
            for member in [*process.children(recursive=True), process]:
                member.kill()
    return [name for name in pieces if not is_done(name)]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("assignments", nargs="*")
    parser.add_argument("--only", nargs="+", default=["*"])
    parser.add_argument("--plan", type=Path, default=Path(__file__).with_suffix(".yaml"))
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--at-once", type=int, default=3)
    parser.add_argument("--budget", default="1")
    parser.add_argument("--no-test", action="store_true")
    parser.add_argument("--also-on")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    options = [*given.assignments, "--budget", given.budget, *["--no-test"] * given.no_test]
    options += ["--also-on", given.also_on] if given.also_on else []
    pieces = pieces_of(given.plan, given.data, given.work, options)
    chosen = {n: pieces[n] for pattern in given.only for n in fnmatch.filter(pieces, pattern)}
    if left := run(chosen, given.work, given.at_once, time.monotonic() + 60 * given.minutes):
        sys.exit(f"Still to do: {', '.join(left)}.")


if __name__ == "__main__":
    main()

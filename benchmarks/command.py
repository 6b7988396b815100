"""Run an `fsl` command, and record its report with its wall time and memory.

It starts from nothing, unless FSL_STORAGE holds stages that it can reuse.

python -m benchmarks.command RESULT_NAME train RECIPE [the other arguments of fsl train]
"""

import json
import os
import sys
import tempfile
import time

from benchmarks.common import RESULTS, record, run_fsl

_LOCAL = ("name", "run_id", "tracking_uri", "model", "recipe", "shards", "output")
_LONG = ("classes", "confusions")


def run(arguments):
    """The command's minutes by the clock and its largest process; and its report."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        samples = run_fsl([*arguments, "--json"], output, FSL_HOME=home)
        minutes, peak = (time.perf_counter() - started) / 60, max(max(held) for _, held in samples)
        output.seek(0)
        return {"minutes": minutes, "largest_process_gb": peak / 1e9}, json.load(output)


def measure(name, arguments):
    command = " ".join(["fsl", *map(_shown, arguments)])
    cost, report = run(arguments)
    record(RESULTS / f"{name}.json", {"command": command} | cost | _portable(report))


def _shown(argument):
    if not os.path.isdir(argument):
        return argument
    return "MODEL" if os.path.exists(f"{argument}/model.json") else "DATA"


def _portable(report):
    """Without what means something only on this machine, and without long lists."""
    if isinstance(report, list):
        return [_portable(each) for each in report]
    if not isinstance(report, dict):
        return report
    return {key: _portable(value) for key, value in report.items() if key not in _LOCAL + _LONG}


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2:])

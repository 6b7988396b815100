"""Run an `fsl` command, and record its report with its wall time and memory.

It starts from nothing, unless FSL_STORAGE holds stages that it can reuse.

python -m benchmarks.command RESULT_NAME train RECIPE [the other arguments of fsl train]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.common import RESULTS, record

_LOCAL = ("name", "run_id", "tracking_uri", "model", "recipe", "shards", "output")


def measure(name, arguments):
    with tempfile.TemporaryDirectory() as home:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "fsl", *arguments, "--json"],
            env=os.environ | {"FSL_HOME": home},
            stdout=subprocess.PIPE,
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
            time.sleep(1)
        minutes = (time.perf_counter() - started) / 60
    if process.returncode:
        sys.exit(process.returncode)
    report = json.load(process.stdout)
    result = {"minutes": minutes, "largest_process_gb": peak / 1e9}
    command = " ".join(["fsl", *map(_shown, arguments)])
    record(RESULTS / f"{name}.json", {"command": command} | result | _portable(report))


def _shown(argument):
    if not os.path.isdir(argument):
        return argument
    return "MODEL" if os.path.exists(f"{argument}/model.json") else "DATA"


def _portable(report):
    """Without what means something only on this machine."""
    if isinstance(report, list):
        return [_portable(each) for each in report]
    if not isinstance(report, dict):
        return report
    return {key: _portable(value) for key, value in report.items() if key not in _LOCAL}


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2:])

"""Run an `fsl` command, and record its report with its wall time and memory.

It starts from nothing, unless FSL_STORAGE holds stages that it can reuse.

python -m benchmarks.command RESULT_NAME train RECIPE [the other arguments of fsl train]
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from benchmarks.common import RESULTS, record

_LOCAL = ("name", "run_id", "tracking_uri", "model", "recipe", "shards", "output")
_LONG = ("classes", "confusions")


def run(arguments):
    """The command's minutes by the clock and its largest process; and its report."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "fsl", *arguments, "--json"],
            env=os.environ | {"FSL_HOME": home},
            stdout=output,
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(member.memory_info().rss for member in family))
                process.wait(1)
        minutes = (time.perf_counter() - started) / 60
        if process.returncode:
            sys.exit(process.returncode)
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

"""Run `fsl train`, and record its report with its wall time and memory.

It starts from nothing, unless FSL_STORAGE holds stages that it can reuse.

python -m benchmarks.accuracy RESULT_NAME RECIPE [the other arguments of fsl train]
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

_REPORTED = ("fingerprint", "way", "shot", "test", "baseline", "gain", "cpu_seconds", "stages")


def measure(name, arguments):
    with tempfile.TemporaryDirectory() as home:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "fsl", "train", *arguments, "--json"],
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
    shown = " ".join("DATA" if os.path.isdir(argument) else argument for argument in arguments)
    result = {"command": f"fsl train {shown}", "minutes": minutes, "largest_process_gb": peak / 1e9}
    record(RESULTS / f"{name}.json", result | {key: report[key] for key in _REPORTED})


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2:])

"""What a trial costs besides its training: two searches of one-step trials, one at a time.

python -m benchmarks.trials
"""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.common import RESULTS, record

FEW, MANY = 2, 22


def seconds(trials):
    command = [sys.executable, "-m", "fsl", "tune", "glyphs", "--no-test", "--budget", "0.0001"]
    command += ["space={episodic.lr: {low: 0.001, high: 0.1}}", f"trials={trials}", "rungs=1"]
    command += ["concurrent=1", "finalists=1", "validation={episodes: 2, images: 1}"]
    with TemporaryDirectory() as home:
        environment = os.environ | {"FSL_HOME": home, "FSL_STORAGE": home}
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


if __name__ == "__main__":
    times = {count: seconds(count) for count in (FEW, MANY)}
    each = (times[MANY] - times[FEW]) / (MANY - FEW)
    record(RESULTS / "trials.json", {"seconds": times, "seconds_per_trial": each})

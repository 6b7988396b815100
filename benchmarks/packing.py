"""`fsl pack` on miniImageNet, and on 60,000 and 600,000 small JPEGs: time, cores and memory.

python -m benchmarks.packing MINI_IMAGENET
"""

import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

from benchmarks.common import RESULTS, record

IMAGES_PER_CLASS = 600


def write_classes(root, numbers):
    for label in numbers:
        (root / f"class{label}").mkdir(parents=True)
        colours = np.random.default_rng(label).integers(
            0, 256, (IMAGES_PER_CLASS, 6, 6, 3), np.uint8
        )
        for index, cells in enumerate(colours):
            Image.fromarray(cells).resize((32, 32)).save(root / f"class{label}/{index}.jpg")


def measure(source):
    def cpu_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with TemporaryDirectory() as dest:
        started, used, peak = time.perf_counter(), cpu_seconds(), 0
        command = [sys.executable, "-m", "fsl", "pack", source, dest]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(process.returncode)
    return {"seconds": seconds, "cores": (cpu_seconds() - used) / seconds, "peak_mb": peak / 1e6}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        result = {"mini-imagenet": measure(sys.argv[1])}
        for classes in (range(100), range(100, 1000)):
            write_classes(Path(folder), classes)
            result[classes.stop * IMAGES_PER_CLASS] = measure(folder)
    record(RESULTS / "packing.json", result)

"""`fsl pack` on miniImageNet, and on 18,000 and 180,000 small JPEGs: time, cores and memory.

python -m benchmarks.packing MINI_IMAGENET
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.common import RESULTS, record, run_fsl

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
        started, used = time.perf_counter(), cpu_seconds()
        peak = max(sum(held) for _, held in run_fsl(["pack", source, dest]))
        seconds = time.perf_counter() - started
    return {"seconds": seconds, "cores": (cpu_seconds() - used) / seconds, "peak_mb": peak / 1e6}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        result = {"mini-imagenet": measure(sys.argv[1])}
        for classes in (range(30), range(30, 300)):
            write_classes(Path(folder), classes)
            result[classes.stop * IMAGES_PER_CLASS] = measure(folder)
    record(RESULTS / "packing.json", result)

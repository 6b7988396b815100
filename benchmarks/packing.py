"""`fsl pack` on 60,000 and 600,000 small generated JPEGs: time, cores and memory.

python -m benchmarks.packing
"""

import io
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from PIL import Image

from benchmarks.common import RESULTS, record

IMAGES_PER_CLASS = 600


def write_classes(root, numbers):
    stream = io.BytesIO()
    Image.effect_noise((32, 32), 40).convert("RGB").save(stream, "JPEG")
    for label in numbers:
        (root / f"class{label}").mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            # Decoders ignore what follows the picture, and it makes every file differ.
            name = f"class{label}/{index}.jpg"
            (root / name).write_bytes(stream.getvalue() + name.encode())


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
        result = {}
        for classes in (range(100), range(100, 1000)):
            write_classes(Path(folder), classes)
            result[classes.stop * IMAGES_PER_CLASS] = measure(folder)
    record(RESULTS / "packing.json", result)

"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import psutil
import torch

from fsl.config.overrides import resolve
from fsl.listener import Listener
from fsl.models.methods.base import Dimensions
from fsl.stages.planning import RunOptions, plan
from fsl.stages.runner import start_worker
from fsl.storage import locate
from fsl.training.stepping import Stepper

RESULTS = Path(__file__).parent / "results"
SIZE = Dimensions(image_size=84, way=5, base_classes=64)
PRECISIONS = ("auto", "float32")


def in_own_process(module, *arguments):
    """The JSON on the last line that `python -m module arguments` prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def run_fsl(arguments, stdout=subprocess.DEVNULL, **environment):
    """Run the command to its end. Five times a second: the time, and its processes' bytes."""
    command = [sys.executable, "-m", "fsl", *map(str, arguments)]
    process, samples = psutil.Popen(command, env=os.environ | environment, stdout=stdout), []
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            samples.append((time.time(), [member.memory_info().rss for member in family]))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(process.returncode)
    return samples


def last_stage_step(recipe_name, overrides, data, storage, first_shards=None):
    """A recipe's training step as the loop takes it: drawing, augmenting and optimising."""
    spec = plan(resolve(recipe_name, overrides), RunOptions(locate(storage), str(data)), Listener())
    worker, stage, train = start_worker(spec), spec.stages[-1], spec.splits["train"]
    worker = replace(worker, train=train.only(train.shards[:first_shards]))
    objective, loader = stage.prepare(worker, {})
    stepper = Stepper(objective, stage, worker.hardware, worker.group, spec.recipe.gpu)
    return lambda number: stepper(loader(number), 1e-3), loader.plan.images_per_step


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "cpu_has_bfloat16": torch.cpu._is_avx512_bf16_supported(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": metadata.version("torch"),
    }


def record(file, result):
    text = json.dumps({"machine": machine(), **result}, indent=2, ensure_ascii=False)
    print(text)
    locate(file).write(f"{text}\n".encode())


def record_one(file, name, result):
    """Beside what the file holds under other names, so that a long benchmark can go in parts."""
    others = json.loads(file.read_text()) if file.exists() else {}
    record(file, others | {"machine": machine(), name: result})

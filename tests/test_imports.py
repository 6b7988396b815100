"""`make import-engine` runs this on Python 3.12, where Ray, MLflow and boto3 are absent."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import fsl

NEED_THE_STACK = ("fsl.launch", "fsl.tracking", "fsl.tune")
ENGINE = [
    module.name
    for module in pkgutil.walk_packages(fsl.__path__, "fsl.", onerror=str)
    if not module.name.startswith(NEED_THE_STACK)
]
BENCHMARKS = [f"benchmarks.{name}" for name in ("engine", "gpu", "gpu_speed", "gpu_tests")]


@pytest.mark.parametrize("name", [*ENGINE, *BENCHMARKS])
def test_it_imports(name):
    assert importlib.import_module(name).__name__ == name


def test_packing_does_not_import_torch(patterns_folder, tmp_path):
    code = "import sys, fsl.api; fsl.api.pack(*sys.argv[1:]); print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, patterns_folder, tmp_path / "packed"]
    assert subprocess.check_output(command, text=True) == "False\n"

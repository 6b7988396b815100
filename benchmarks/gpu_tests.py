"""The engine's tests on this machine, with their counts as JSON.

python -m benchmarks.gpu_tests RESULT.json
"""

import os
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

from benchmarks.common import record

if __name__ == "__main__":
    with tempfile.NamedTemporaryFile() as report:
        options = ["-q", "-m", "not stack", "--numprocesses", "logical", "--dist", "loadfile"]
        command = [sys.executable, "-m", "pytest", *options, f"--junitxml={report.name}"]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
        suite = ElementTree.parse(report.name).find("testsuite")
    counts = {key: int(suite.get(key)) for key in ("tests", "skipped", "failures", "errors")}
    record(sys.argv[1], counts | {"seconds": float(suite.get("time"))})

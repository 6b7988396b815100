"""`fsl evaluate` as a Ray job: ray job submit --working-dir . -- python jobs/evaluate.py ..."""

import sys

from fsl.cli.program import run

if __name__ == "__main__":
    run(["evaluate", *sys.argv[1:]])

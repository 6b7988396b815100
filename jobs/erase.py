"""`fsl erase` as a Ray job: ray job submit --working-dir . -- python jobs/erase.py ..."""

import sys

from fsl.cli.program import run

if __name__ == "__main__":
    run(["erase", *sys.argv[1:]])

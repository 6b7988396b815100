"""`fsl pack` as a Ray job: ray job submit --working-dir . -- python jobs/pack.py ..."""

import sys

from fsl.cli.program import run

if __name__ == "__main__":
    run(["pack", *sys.argv[1:]])

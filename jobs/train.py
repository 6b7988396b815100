"""`fsl train` as a Ray job: ray job submit --working-dir . -- python jobs/train.py RECIPE ..."""

import sys

from fsl.cli.program import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])

"""`fsl tune` as a Ray job: ray job submit --working-dir . -- python jobs/tune.py ..."""

import sys

from fsl.cli.program import run

if __name__ == "__main__":
    run(["tune", *sys.argv[1:]])

"""`fsl train` as a Ray job: ray job submit --working-dir . -- python jobs/train.py RECIPE ..."""

import sys

from fsl.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

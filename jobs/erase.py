"""`fsl erase` as a Ray job: ray job submit --working-dir . -- python jobs/erase.py ..."""

import sys

from fsl.cli.main import main

if __name__ == "__main__":
    main(["erase", *sys.argv[1:]])

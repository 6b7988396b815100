"""`fsl pack` as a Ray job: ray job submit --working-dir . -- python jobs/pack.py ..."""

import sys

from fsl.cli.main import main

if __name__ == "__main__":
    main(["pack", *sys.argv[1:]])

"""`fsl tune` as a Ray job: ray job submit --working-dir . -- python jobs/tune.py ..."""

import sys

from fsl.cli.main import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])

"""The command as a whole process."""

import atexit
import os
import sys


def run(arguments: list[str] | None = None) -> None:
    """Skips the interpreter's teardown, which takes seconds once torch and MLflow are imported."""
    status = 1

    # Registered before any library's exit handler, so that it is called after them all.
    @atexit.register
    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    from fsl.cli.main import main

    try:
        main(arguments)
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise

"""Where state lives. Never under the working directory, which a Ray job deletes."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    path = Path(os.environ.get("FSL_HOME") or platformdirs.user_data_dir("fsl"))
    return path.expanduser().resolve()

"""The functions that the command line, jobs and users call. Each imports only what it needs."""

from fsl.api import runs
from fsl.api.evaluating import evaluate
from fsl.api.packing import pack
from fsl.api.predicting import check, embed, export, load
from fsl.api.training import dry_run, erase, train
from fsl.api.tuning import tune

__all__ = [
    "check",
    "dry_run",
    "embed",
    "erase",
    "evaluate",
    "export",
    "load",
    "pack",
    "runs",
    "train",
    "tune",
]

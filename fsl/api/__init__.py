"""The functions that the command line, jobs and users call. Each imports only what it needs."""

from fsl.api import runs
from fsl.api.episodic import Episode, episodes
from fsl.api.evaluating import evaluate
from fsl.api.packing import pack
from fsl.api.plotting import plot
from fsl.api.predicting import check, embed, export, load
from fsl.api.training import dry_run, erase, train
from fsl.api.tuning import tune

__all__ = [
    "Episode",
    "check",
    "dry_run",
    "embed",
    "episodes",
    "erase",
    "evaluate",
    "export",
    "load",
    "pack",
    "plot",
    "runs",
    "train",
    "tune",
]

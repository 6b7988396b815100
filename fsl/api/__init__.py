"""The functions that the command line, jobs and users call. Each imports only what it needs."""

from fsl.api.evaluating import evaluate
from fsl.api.packing import pack
from fsl.api.predicting import load
from fsl.api.running import erase, train
from fsl.api.tuning import tune

__all__ = ["erase", "evaluate", "load", "pack", "train", "tune"]

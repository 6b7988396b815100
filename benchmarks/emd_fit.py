"""DeepEMD at five shots: its fit by default, with flows solved in every step, and with no fit.

python -m benchmarks.emd_fit MODEL SHARDS
"""

import sys
import time

from benchmarks.common import RESULTS, record
from fsl.data.manifest import Dataset
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import Protocol, answer, embed_split
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.storage import locate

PROTOCOL = Protocol(way=5, shot=5, queries=15, episodes=240)
FITS = {"every_step": {"fit_reuse": 1}, "default": {}, "no_fit": {"fit_passes": 0}}

if __name__ == "__main__":
    model, dataset = load_model(locate(sys.argv[1])), Dataset.open(locate(sys.argv[2]))
    hardware, settings, answers, result = Hardware.detect(), model.settings, {}, {}
    features = embed_split(model, dataset.split("val"), hardware)
    for name, changes in FITS.items():
        model.settings, started = settings.model_copy(update=changes), time.perf_counter()
        answers[name] = answer(model, features, PROTOCOL, hardware, ProcessGroup())
        result[name] = {
            "seconds_per_episode": (time.perf_counter() - started) / PROTOCOL.episodes,
            "score": answers[name].score().model_dump(),
            "difference": answers[name].gain_over(answers["every_step"]).model_dump(),
        }
    head = {"fingerprint": dataset.fingerprint, "hardware": hardware.describe()}
    record(RESULTS / "emd-fit.json", head | result)

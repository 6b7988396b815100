"""Each inpainter's error and speed, on the holes that a classifier cuts in validation images.

    python -m benchmarks.inpainting DATA CLASSIFIER INPAINTER

The last two are folders: a model's, and an inpainter stage's output. Run it on a quiet machine.
"""

import sys
import time
from pathlib import Path

from benchmarks.common import RESULTS, record
from fsl.data.manifest import Dataset
from fsl.erasing import inpainters
from fsl.erasing.copies import Eraser
from fsl.erasing.edge_connect import load_inpainter
from fsl.erasing.masks import THRESHOLD
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.stages.runs import StageRecord
from fsl.storage import locate

IMAGES, RANKS = 512, 8


def measure(data, classifier, inpainter):
    hardware, model = Hardware.detect(), load_model(locate(classifier))
    size, network = model.dimensions.image_size, load_inpainter(locate(inpainter))
    eraser = Eraser(model.to(hardware.device), inpainters.zero, RANKS, THRESHOLD, size, hardware)
    batches = eraser.sample_holes(Dataset.open(locate(data)).split("val"), IMAGES)
    result = {"holes": sum(len(masks) for _, masks in batches), "width": network.width}
    stage = StageRecord.load(locate(Path(inpainter).parent / "stage.json"))
    result["training_cpu_minutes"] = stage.cpu_seconds / 60
    for name, fill in {
        "zero": inpainters.zero,
        "mean-colour": inpainters.mean_colour,
        "telea": inpainters.telea,
        "edge-connect": network.as_inpainter(hardware),
    }.items():
        inpainters.hole_error(fill, batches[:2])
        started = time.perf_counter()
        error = inpainters.hole_error(fill, batches)
        rate = result["holes"] / (time.perf_counter() - started)
        result[name] = {"error": error, "holes_per_second": rate}
    record(RESULTS / "inpainting.json", result)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)

"""Nearest neighbour on the glyphs' pixels, on the test episodes that `fsl train glyphs` meets."""

import tempfile

from benchmarks.common import RESULTS, record
from fsl.config.overrides import resolve
from fsl.data.glyphs import SIZE
from fsl.data.opening import GLYPHS, open_data
from fsl.data.pool import load_pool
from fsl.distributed import ProcessGroup
from fsl.evaluation.scoring import answer
from fsl.hardware import Hardware
from fsl.listener import Listener
from fsl.models.methods import build
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNetSettings
from fsl.storage import locate


def main():
    recipe, hardware = resolve("glyphs", {}).recipe, Hardware.detect("float32")
    with tempfile.TemporaryDirectory() as storage:
        data = open_data(GLYPHS, locate(storage), Listener())
        ink = load_pool(
            data.split("test"),
            SIZE,
            hardware,
            lambda pixels: 1 - pixels.flatten(1)[:, None, None] / 255,
        )
    scores = {}
    for distance in ("euclidean", "cosine"):
        # With one shot, the nearest prototype is the nearest neighbour.
        settings = ProtoNetSettings(distance=distance)
        nearest = build(settings, Dimensions(image_size=SIZE, way=5, base_classes=1))
        protocol = recipe.protocol(recipe.test.episodes)
        scores[distance] = (
            answer(nearest, ink, protocol, hardware, ProcessGroup()).score().model_dump()
        )
    record(RESULTS / "glyph-pixels.json", {"fingerprint": data.fingerprint, **scores})


if __name__ == "__main__":
    main()

"""How much an erased copy differs from its source, to the classifier that cut its hole.

python -m benchmarks.copies CLASSIFIER ERASED_SHARDS
"""

import sys

import numpy as np
import torch
from torch.nn import functional

from benchmarks.common import RESULTS, record
from fsl.data.augment import to_images
from fsl.data.episodes import EpisodeShape, Sampler
from fsl.data.holes import open_erased
from fsl.data.pool import Pool, load_pool
from fsl.hardware import Hardware
from fsl.models.saving import load_model
from fsl.storage import locate

RANKS = 8


@torch.no_grad()
def measure(classifier, shards):
    hardware, model = Hardware.detect(), load_model(locate(classifier))
    split = open_erased(locate(shards), RANKS).sample(2000, 5, 1)
    pool = load_pool(split, model.dimensions.image_size, hardware)
    count = len(pool.labels)

    def vectors(pixels):
        found = Pool(pixels, pool.labels).transformed(lambda p: model.embed(to_images(p)), hardware)
        return functional.normalize(model.vectors(found.items))

    ranks = np.random.default_rng(0).integers(RANKS, size=count)
    originals = vectors(pool.items)
    copies = vectors(pool.holes.paint(pool.items, np.arange(count), ranks))
    draw = Sampler(pool.labels, EpisodeShape(5, 1, 1)).draw(np.random.default_rng(0), 2000)
    support, others = draw.images[..., 0], draw.images[..., 1]
    result = {"images": count}
    for name, queries in {"copy": copies[support], "other_image": originals[others]}.items():
        cosines = queries @ originals[support].mT
        result[name] = {
            "cosine_with_support": float(cosines.diagonal(dim1=1, dim2=2).mean()),
            "accuracy": float((cosines.argmax(2) == torch.arange(5)).float().mean()),
        }
    record(RESULTS / "copies.json", result)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)

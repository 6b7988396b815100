"""What a model's features are like: how classes spread, and where in an image they respond."""

import torch
from torch import Tensor
from torch.nn import functional

from fsl.data.augment import to_images
from fsl.data.manifest import Split
from fsl.data.pool import Pool, pixels_of
from fsl.evaluation.sheets import Row, Sheet, Tile, one_of_each_class
from fsl.hardware import Hardware
from fsl.models.means import means_by_class
from fsl.models.methods.base import Method
from fsl.reports import Variance

_IMAGES = 10


@torch.no_grad()
def variance(model: Method, features: Pool, hardware: Hardware) -> Variance:
    """Of vectors of length 1, so that models compare. Every class counts the same."""
    vectors = features.transformed(lambda f: functional.normalize(model.vectors(f)), hardware).items
    labels = torch.from_numpy(features.labels).to(vectors.device).unique(return_inverse=True)[1]
    classes = int(labels.max()) + 1
    means = means_by_class(vectors, labels, classes)
    within = means_by_class(vectors.square().sum(1), labels, classes) - means.square().sum(1)
    between = (means - means.mean(0)).square().sum(1)
    return Variance(intra_class=float(within.mean()), inter_class=float(between.mean()))


@torch.no_grad()
def activation_sheet(models: dict[str, Method], split: Split, hardware: Hardware) -> Sheet:
    """New classes have no weights, so a position's activation is the length of its features."""
    samples = one_of_each_class(split, _IMAGES)

    def seen_by(model: Method) -> Tensor:
        return pixels_of(
            samples, model.dimensions.image_size, model.dimensions.preprocessing.framing
        )

    shown = seen_by(next(iter(models.values()))).numpy()
    rows = [Row(name="image", tiles=[*map(Tile.of, shown)])]
    for name, model in models.items():
        pixels = seen_by(model)
        maps = unit_range(model.backbone(to_images(pixels.to(hardware.device))).norm(dim=1))
        rows.append(Row(name=name, tiles=[*map(Tile.of, pixels.numpy(), maps)]))
    return Sheet(columns=[split.classes[sample.label] for sample in samples], rows=rows)


def unit_range(maps: Tensor) -> Tensor:
    """Each of [..., h, w] scaled by its own range. A constant map becomes 0."""
    maps = maps - maps.amin((-2, -1), keepdim=True)
    return maps / maps.amax((-2, -1), keepdim=True).clamp(min=1e-12)

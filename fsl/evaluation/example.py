"""One episode with its predictions, for a person to look at."""

import numpy as np
import torch

from fsl.data.augment import to_images
from fsl.data.episodes import ABSENT, EpisodeShape, Sampler
from fsl.data.pool import Pool
from fsl.evaluation.sheets import base64_png
from fsl.hardware import Hardware
from fsl.models.methods.base import Method
from fsl.records import Settings

_QUERIES = 5


class Prediction(Settings):
    png: str
    """In base64."""
    slot: int
    probability: float


class ExampleClass(Settings):
    name: str
    support_pngs: list[str]
    queries: list[Prediction]


@torch.no_grad()
def example_episode(
    model: Method, pixels: Pool, names: list[str], way: int, shot: int, hardware: Hardware
) -> list[ExampleClass]:
    """The first episode that the seed gives, whether or not it flatters the model."""
    shape = EpisodeShape(way, shot, _QUERIES)
    draw = Sampler(pixels.labels, shape).draw(np.random.default_rng(0), 1)
    images = pixels.take(torch.from_numpy(draw.images.flatten()), hardware.device)
    episode = draw.renumbered().episodes(shot).to(hardware.device)
    model.to(hardware.device).eval()
    with hardware.autocast():
        best = model.logits(model.embed(to_images(images)), episode)[0].softmax(-1).max(-1)

    def png(index: torch.Tensor) -> str:
        return base64_png(images[index].cpu().numpy())

    classes = [
        ExampleClass(name=names[label], support_pngs=[png(i) for i in support], queries=[])
        for label, support in zip(draw.classes[0], episode.support.view(way, shot), strict=True)
    ]
    for index, label, slot, probability in zip(
        episode.queries[0], episode.query_labels[0], best.indices, best.values, strict=True
    ):
        if label != ABSENT:
            prediction = Prediction(png=png(index), slot=int(slot), probability=float(probability))
            classes[label].queries.append(prediction)
    return classes

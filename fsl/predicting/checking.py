"""How good a support is, from what its head makes of each example that it has not seen."""

import time

import numpy as np
import torch
from numpy.typing import NDArray

from fsl.data.pool import batch_size
from fsl.evaluation import intervals, mistakes
from fsl.predicting.predictor import Predictor
from fsl.reports import CheckedClass, CheckReport, Suspect

_FEWEST_EXAMPLES, _ENOUGH_ACCURACY = 5, 0.8
_SECONDS_OF_TIMING = 1.0


@torch.no_grad()
def check_support(predictor: Predictor, model: str, is_timed: bool) -> CheckReport:
    predictor.check_inductive("checked on single examples")
    classifier = predictor.classifier()
    classes, labels = classifier.classes, classifier.labels.cpu().numpy()
    answers, chances = np.full(len(labels), -1), np.zeros((2, len(labels)))
    with predictor.hardware.autocast():
        for places, logits in classifier.held_out():
            log_chances, own = logits.log_softmax(1), classifier.labels[places, None]
            best, where = log_chances.max(1), places.cpu().numpy()
            answers[where] = best.indices.cpu().numpy()
            chances[:, where] = torch.stack([log_chances.gather(1, own)[:, 0], best.values]).cpu()
    is_held_out = answers >= 0
    truths, predictions = labels[is_held_out], answers[is_held_out]
    accuracy, ci95 = intervals.by_classes(truths, truths == predictions)
    (wrong,) = np.nonzero(is_held_out & (answers != labels))

    def suspect(place: int) -> Suspect:
        return Suspect(
            image=predictor.name_of(classifier.examples[place]),
            label=classes[labels[place]],
            suggested=classes[answers[place]],
            probability=np.exp(chances[1, place]),
        )

    return CheckReport(
        model=model,
        head=classifier.name,
        accuracy=accuracy,
        ci95=ci95,
        examples=len(labels),
        copies=predictor.copies,
        images_per_second=_images_per_second(predictor) if is_timed else None,
        classes=_by_class(classes, labels, answers),
        confusions=mistakes.confusions(truths, predictions, classes),
        suspects=[*map(suspect, wrong[chances[0, wrong].argsort(kind="stable")])],
    )


def _by_class(
    classes: list[str], labels: NDArray[np.int64], answers: NDArray[np.int64]
) -> list[CheckedClass]:
    sizes, right = np.bincount(labels), np.bincount(labels, answers == labels)
    rows = (
        CheckedClass(
            name=name,
            examples=size,
            accuracy=count / size if size > 1 else None,
            needs_more=size < _FEWEST_EXAMPLES or count / size < _ENOUGH_ACCURACY,
        )
        for name, size, count in zip(classes, sizes.tolist(), right.tolist(), strict=True)
    )
    return sorted(rows, key=lambda row: (row.accuracy or 0, row.examples))


def _images_per_second(predictor: Predictor) -> float:
    hardware, side = predictor.hardware, predictor.model.dimensions.image_size
    images = torch.zeros(batch_size(hardware, side), 3, side, side, device=hardware.device)
    ends: list[float] = []
    # The first batch only warms up.
    while len(ends) < 2 or ends[-1] - ends[0] < _SECONDS_OF_TIMING:
        with hardware.autocast():
            predictor.embedder(images).cpu()
        ends.append(time.perf_counter())
    return len(images) * (len(ends) - 1) / (ends[-1] - ends[0])

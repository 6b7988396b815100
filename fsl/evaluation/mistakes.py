"""An evaluation query by query: each one's answer, each class's accuracy, and the confusions."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fsl.evaluation.scoring import Answers
from fsl.reports import ClassAccuracy, Confusion

_MOST_CONFUSIONS = 20


def query_rows(
    answers: Answers, classes: list[str], files: Sequence[str]
) -> Iterator[list[object]]:
    yield ["episode", "file", "truth", "prediction"]
    columns = (column.tolist() for column in answers.flat())
    for episode, image, truth, prediction in zip(*columns, strict=True):
        yield [episode, files[image], classes[truth], classes[prediction]]


def by_class(answers: Answers, classes: list[str]) -> list[ClassAccuracy]:
    """The hardest first."""
    _, _, truths, predictions = answers.flat()
    asked = np.bincount(truths, minlength=len(classes))
    right = np.bincount(truths[truths == predictions], minlength=len(classes))
    rows = (
        ClassAccuracy(name=classes[n], accuracy=right[n] / asked[n], queries=int(asked[n]))
        for n in np.flatnonzero(asked)
    )
    return sorted(rows, key=lambda row: row.accuracy)


def confusions(
    truths: NDArray[np.int64], predictions: NDArray[np.int64], classes: list[str]
) -> list[Confusion]:
    """The most frequent first."""
    wrong = truths != predictions
    pairs = Counter(zip(truths[wrong].tolist(), predictions[wrong].tolist(), strict=True))
    return [
        Confusion(truth=classes[truth], prediction=classes[prediction], queries=count)
        for (truth, prediction), count in pairs.most_common(_MOST_CONFUSIONS)
    ]

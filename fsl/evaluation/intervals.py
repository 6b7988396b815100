"""An accuracy's 95% interval, over the draw of episodes and over the sample of images.

More episodes of the same few images narrow only the first. For the second, each image's influence
on the mean is summed over the episodes that it is in, as a query and as a support, and the
influences are squared: the variance of a U-statistic, with the classes taken as given.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fsl.data.episodes import ABSENT, Episodes
from fsl.reports import Score

_Z = 1.96


def accuracy(episodes: Episodes, right: NDArray[np.bool_]) -> Score:
    """`right` is [episodes, queries]."""
    score = mean_of(episodes, right.astype(np.float32))
    # The rule of three: with no mistake among n images, up to 3 in n may still be wrong.
    images = np.count_nonzero(np.bincount(episodes.queries.numpy().ravel()))
    return score.model_copy(update={"ci95": math.hypot(score.ci95, 3 / images)})


def by_classes(
    labels: NDArray[np.int64], right: NDArray[np.bool_]
) -> tuple[float, float] | tuple[None, None]:
    """The accuracy on single images, in which every class counts the same, and its half-width."""
    if not len(labels):
        return None, None
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    mean = float((np.bincount(labels, right) / sizes).mean())
    # Agresti and Coull's, for as many images as would be as telling if the classes were even.
    images = len(sizes) ** 2 / (1 / sizes).sum()
    centre = (mean * images + _Z**2 / 2) / (images + _Z**2)
    return mean, _Z * math.sqrt(centre * (1 - centre) / (images + _Z**2))


def mean_of(episodes: Episodes, values: NDArray[np.float32]) -> Score:
    """Of a value for each query, such as the difference between two models' answers."""
    is_present = (episodes.query_labels != ABSENT).numpy()
    queries = is_present.sum(1, keepdims=True)
    per_episode = (values * is_present).sum(1, np.float64) / queries[:, 0]
    of_episodes = per_episode.var(ddof=1) / len(values)

    query_classes = episodes.base_labels().numpy()[is_present]
    residuals = np.zeros(values.shape)
    residuals[is_present] = _centred(values[is_present], query_classes)
    residuals /= queries * len(values)
    support_classes = episodes.classes.gather(1, episodes.support_labels).numpy().ravel()
    of_support = _centred(residuals.sum(1).repeat(episodes.support.shape[1]), support_classes)
    of_images = _variance_between_images(
        np.concatenate([episodes.queries.numpy()[is_present], episodes.support.numpy().ravel()]),
        np.concatenate([query_classes, support_classes]),
        np.concatenate([residuals[is_present], of_support]),
    )
    return Score(
        accuracy=per_episode.mean(),
        ci95=_Z * math.sqrt(of_episodes + of_images),
        episodes=len(values),
        episode_ci95=_Z * math.sqrt(of_episodes),
    )


def _centred(values: NDArray[np.floating], classes: NDArray[np.int64]) -> NDArray[np.float64]:
    means = np.bincount(classes, values) / np.bincount(classes).clip(1)
    centred: NDArray[np.float64] = values - means[classes]
    return centred


def _variance_between_images(
    images: NDArray[np.int64], classes: NDArray[np.int64], terms: NDArray[np.float64]
) -> float:
    influences = np.bincount(images, terms)
    class_of = np.full(len(influences), -1)
    class_of[images] = classes
    influences, class_of = influences[class_of >= 0], class_of[class_of >= 0]
    sizes = np.bincount(class_of)[class_of]
    # Each term's own square is the luck of its episode, which the other variance has.
    return max(0.0, float((influences**2 * sizes / (sizes - 1).clip(1)).sum() - (terms**2).sum()))

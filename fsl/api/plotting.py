"""Results as pictures."""

from typing import TYPE_CHECKING

from fsl.api.episodic import Episode
from fsl.errors import UsageError
from fsl.reports import EvaluateReport, TrainReport

if TYPE_CHECKING:
    from PIL import Image


def plot(result: TrainReport | EvaluateReport | Episode) -> "Image.Image":
    """A training's curves, an evaluation's hardest classes, or an episode's images."""
    from fsl.tracking import charts

    match result:
        case TrainReport():
            from fsl.tracking.store import Store

            return charts.draw_curves(Store().curves(result.run_id), list(result.stages))
        case EvaluateReport():
            return charts.draw_classes(result)
        case Episode():
            return charts.draw_images(*result)
    raise UsageError(f"There is no picture of a {type(result).__name__}.")

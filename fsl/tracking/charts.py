"""Pictures of results, for notebooks."""

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from fsl.evaluation.sheets import Row, Sheet, Tile
from fsl.reports import EvaluateReport
from fsl.tracking.figures import draw_sheet, rendered

_MOST_CLASSES, _MOST_IMAGES = 25, 5


def draw_curves(curves: dict[str, list[tuple[int, float]]], stages: list[str]) -> Image.Image:
    """`curves` is by MLflow's names, which are STAGE/METRIC. The stages follow each other."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "val_accuracy"), strict=True):
        start = 0
        for stage in stages:
            if points := curves.get(f"{stage}/{metric}"):
                steps, values = zip(*points, strict=True)
                axes.plot([start + step for step in steps], values, marker=".", label=stage)
                start += steps[-1]
        axes.set(xlabel="step", title=metric)
        if axes.lines:
            axes.legend()
    return rendered(figure)


def draw_classes(report: EvaluateReport) -> Image.Image:
    rows = report.classes[:_MOST_CLASSES][::-1]
    figure = Figure(figsize=(6, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(rows)), [100 * row.accuracy for row in rows])
    axes.set_yticks(range(len(rows)), [row.name[-30:] for row in rows], parse_math=False)
    axes.axvline(100 * report.accuracy, color="black")
    axes.set(xlim=(0, 100), xlabel="accuracy, %", title=f"Hardest classes. All: {report}")
    return rendered(figure)


def draw_images(
    support: Tensor, support_labels: Tensor, queries: Tensor, labels: Tensor, classes: list[str]
) -> Image.Image:
    def tiles(images: Tensor) -> list[Tile | None]:
        pixels = (255 * images[:_MOST_IMAGES]).round().byte().permute(0, 2, 3, 1).cpu()
        return [*map(Tile.of, pixels.numpy())]

    rows = [
        Row(name=name, tiles=tiles(support[support_labels == n]) + tiles(queries[labels == n]))
        for n, name in enumerate(classes[:_MOST_CLASSES])
    ]
    shots = min(len(support) // len(classes), _MOST_IMAGES)
    columns = ["support"] * shots + ["query"] * (max(len(row.tiles) for row in rows) - shots)
    return draw_sheet(Sheet(columns=columns, rows=rows))

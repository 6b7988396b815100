"""Pictures for MLflow."""

import base64
import io
import textwrap
import warnings

from matplotlib.figure import Figure
from PIL import Image

from fsl.evaluation.example import ExampleClass

_MOST_CLASSES, _MOST_SHOTS = 10, 3
_RIGHT, _WRONG = "#1a7f37", "#cf222e"


def draw_episode(classes: list[ExampleClass]) -> Image.Image:
    """A row for each class: its support, and then its queries with what was predicted."""
    shown = classes[:_MOST_CLASSES]
    shots = min(len(shown[0].support_pngs), _MOST_SHOTS)
    columns = shots + max(len(row.queries) for row in shown)
    figure = Figure(figsize=(1.6 + 1.1 * columns, 0.5 + 1.3 * len(shown)), layout="constrained")
    figure.suptitle(f"A {len(classes)}-way validation episode: predicted class and probability")
    grid = figure.subplots(len(shown), columns, squeeze=False)
    for slot, (row, cells) in enumerate(zip(shown, grid, strict=True)):
        tiles = [(png, "support", "black") for png in row.support_pngs[:shots]]
        for query in row.queries:
            mark, colour = ("✓", _RIGHT) if query.slot == slot else ("✗", _WRONG)
            tiles.append((query.png, f"{mark} {query.slot + 1}  ({query.probability:.0%})", colour))
        for cell in cells[len(tiles) :]:
            cell.set_axis_off()
        for cell, (png, title, colour) in zip(cells, tiles, strict=False):
            cell.imshow(Image.open(io.BytesIO(base64.b64decode(png))))
            cell.set(xticks=[], yticks=[])
            cell.set_title(title, color=colour, fontsize=9)
        name = textwrap.fill(f"{slot + 1}. {row.name}", 18, max_lines=4)
        # A class's name is text, even with dollar signs in it.
        cells[0].set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
    encoded = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(encoded, format="png", dpi=110)
    return Image.open(encoded)

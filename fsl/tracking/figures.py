"""Pictures, for MLflow and for the user.

Each is one mosaic, as a pair of axes for each tile would take seconds.
"""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from fsl.data.images import Preprocessing, to_pixels
from fsl.evaluation.example import ExampleClass
from fsl.evaluation.sheets import Sheet, Tile
from fsl.reports import Prediction, Suspect

_MOST_CLASSES, _MOST_SHOTS = 10, 3
_MOST_PREDICTIONS, _PREDICTIONS_IN_A_ROW = 600, 12
_TILE, _GAP, _LINE, _DPI = 96, 4, 18, 110
_RIGHT, _WRONG = "#1a7f37", "#cf222e"


def draw_episode(classes: list[ExampleClass]) -> Image.Image:
    """A row for each class: its support, and then its queries with what was predicted."""
    rows = classes[:_MOST_CLASSES]
    shots = min(len(rows[0].support_pngs), _MOST_SHOTS)
    columns = shots + max(len(row.queries) for row in rows)
    across, down = _TILE + 6 * _GAP, _TILE + 2 * _LINE
    left, top = 9 * _LINE, 2 * _LINE
    mosaic = Image.new("RGB", (left + columns * across, top + len(rows) * down), "white")
    figure, write = _captioned(mosaic)
    title = f"A {len(classes)}-way validation episode: predicted class and probability"
    write(mosaic.width / 2, _LINE, title, size=11, ha="center", va="center")
    for slot, row in enumerate(rows):
        tiles = [(png, "support", "black") for png in row.support_pngs[:shots]]
        for query in row.queries:
            mark, colour = ("✓", _RIGHT) if query.slot == slot else ("✗", _WRONG)
            tiles.append((query.png, f"{mark} {query.slot + 1}  ({query.probability:.0%})", colour))
        y = top + (slot + 1) * down - _TILE - 2 * _GAP
        for column, (png, title, colour) in enumerate(tiles):
            mosaic.paste(_opened(png).resize((_TILE, _TILE)), (x := left + column * across, y))
            write(x + _TILE / 2, y - 2 * _GAP, title, color=colour, size=9, ha="center")
        name = textwrap.fill(f"{slot + 1}. {row.name}", 18, max_lines=4)
        write(left - 2 * _GAP, y + _TILE / 2, name, size=9, ha="right", va="center")
    figure.figimage(np.asarray(mosaic))
    return rendered(figure)


def draw_sheet(sheet: Sheet) -> Image.Image:
    pitch, rows, columns = _TILE + _GAP, len(sheet.rows), len(sheet.columns)
    mosaic = Image.new("RGB", (columns * pitch, rows * pitch), "white")
    for y, row in enumerate(sheet.rows):
        for x, tile in enumerate(row.tiles):
            if tile:
                mosaic.paste(_heated(tile), (x * pitch + _GAP // 2, y * pitch + _GAP // 2))
    figure = Figure(figsize=(1.7 + 0.9 * columns, 0.7 + 0.9 * rows), layout="constrained")
    axes = figure.subplots()
    axes.imshow(mosaic, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    axes.set_frame_on(False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=9)
    across = [textwrap.fill(name, 11, max_lines=3) for name in sheet.columns]
    down = [textwrap.fill(row.name, 18, max_lines=4) for row in sheet.rows]
    axes.set_xticks(range(columns), across, parse_math=False)
    axes.set_yticks(range(rows), down, parse_math=False)
    return rendered(figure)


def draw_predictions(predictions: Sequence[Prediction], preprocessing: Preprocessing) -> bytes:
    """A PNG, by class and then from sure to unsure. Of very many, it shows an even sample."""
    ordered = sorted(predictions, key=lambda p: (p.label is None, p.label, -p.probability))
    tiles = [
        _Captioned(p.image, f"{p.probability:.0%} {_end(p.label or '(none)', 12)}", not p.label)
        for p in ordered[:: math.ceil(len(ordered) / _MOST_PREDICTIONS)]
    ]
    return _contact_sheet(tiles, preprocessing)


def draw_suspects(suspects: Sequence[Suspect], preprocessing: Preprocessing) -> bytes:
    """A PNG, the most suspect first."""
    tiles = [
        _Captioned(
            s.image, f"in {_end(s.label, 13)}\nlike {_end(s.suggested, 11)}", is_flagged=False
        )
        for s in suspects[:_MOST_PREDICTIONS]
    ]
    return _contact_sheet(tiles, preprocessing)


class _Captioned(NamedTuple):
    image: str
    caption: str
    is_flagged: bool


def _contact_sheet(tiles: list[_Captioned], preprocessing: Preprocessing) -> bytes:
    columns, lines = min(len(tiles), _PREDICTIONS_IN_A_ROW), 2 + tiles[0].caption.count("\n")
    rows, across, down = math.ceil(len(tiles) / columns), _TILE + 4 * _GAP, _TILE + lines * _LINE
    mosaic = Image.new("RGB", (columns * across, rows * down), "white")
    figure, write = _captioned(mosaic)
    for position, each in enumerate(tiles):
        x, y = position % columns * across + 2 * _GAP, position // columns * down + _GAP
        file = Path(each.image).expanduser()
        mosaic.paste(Image.fromarray(to_pixels(file.read_bytes(), _TILE, preprocessing)), (x, y))
        caption, colour = (
            f"{each.caption}\n{_end(file.name, 16)}",
            _WRONG if each.is_flagged else "k",
        )
        write(x, y + _TILE + 2, caption, va="top", size=7, color=colour)
    figure.figimage(np.asarray(mosaic))
    return _png(figure)


def _captioned(mosaic: Image.Image) -> tuple[Figure, Callable[..., object]]:
    """A figure of its size, and what writes at one of its pixels."""
    figure = Figure(figsize=(mosaic.width / _DPI, mosaic.height / _DPI), dpi=_DPI)

    def write(x: float, y: float, text: str, **style: Any) -> None:
        # A name is text, even with dollar signs in it.
        figure.text(x / mosaic.width, 1 - y / mosaic.height, text, parse_math=False, **style)

    return figure, write


def _end(name: str, length: int) -> str:
    """A file's name need not be UTF-8, and matplotlib draws nothing else."""
    name = name.encode(errors="replace").decode()
    return name if len(name) <= length else f"…{name[1 - length :]}"


def _heated(tile: Tile) -> Image.Image:
    picture = _opened(tile.png).resize((_TILE, _TILE))
    if tile.heat is None:
        return picture
    coarse = Image.fromarray(np.array(tile.heat, np.float32))
    heat = np.asarray(coarse.resize(picture.size, Image.Resampling.BILINEAR))
    return Image.blend(picture, Image.fromarray(colormaps["turbo"](heat, bytes=True)[..., :3]), 0.5)


def _opened(png: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(png)))


def rendered(figure: Figure) -> Image.Image:
    return Image.open(io.BytesIO(_png(figure, compress_level=0)))


def _png(figure: Figure, **pil_options: int) -> bytes:
    encoded = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(encoded, format="png", dpi=_DPI, pil_kwargs=pil_options)
    return encoded.getvalue()

"""A data set that needs no download: characters in the typefaces that matplotlib ships."""

import unicodedata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

SIZE = 32
IMAGES_PER_CLASS = 40

_TYPEFACES = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold")),
    *(f"STIXGeneral{style}" for style in ("", "Bol")),
)
# Latin, phonetic, Greek, Cyrillic, Armenian, Georgian, currency, arrows and mathematics.
_BLOCKS = (
    (0x21, 0x7F), (0xA1, 0x2B0), (0x391, 0x500), (0x531, 0x587), (0x10A0, 0x10FB),
    (0x20A0, 0x20B6), (0x2190, 0x2300),
)  # fmt: skip
_FEWEST_TYPEFACES = 6
_CANVAS = 64
_LOOK_ALIKE_CORRELATION = 0.8


def render_glyphs(folder: Path, classes: int | None = None) -> None:
    """Write class folders of distorted characters, at most `classes` of them."""
    generator = np.random.default_rng(0)
    for character, drawings in _distinct_characters(classes).items():
        directory = folder / unicodedata.name(character).lower()
        directory.mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            image = _distort(drawings[index % len(drawings)], generator)
            image.save(directory / f"{index:02d}.png", compress_level=1)


def _distinct_characters(most: int | None) -> dict[str, list[Image.Image]]:
    """Each character's drawings, with one character standing for all that look like it.

    Latin A, Greek Alpha and Cyrillic A as three classes could not be told apart, and one of them
    in the test split would not be unseen.
    """
    from fontTools.ttLib import TTFont

    package = find_spec("matplotlib")
    assert package and package.origin
    paths = [Path(package.origin).parent / f"mpl-data/fonts/ttf/{name}.ttf" for name in _TYPEFACES]
    fonts = [(ImageFont.truetype(path, 48), TTFont(path).getBestCmap()) for path in paths]

    characters: dict[str, list[Image.Image]] = {}
    outlines = np.empty((0, 16 * 16))
    for code in (code for block in _BLOCKS for code in range(*block)):
        character = chr(code)
        covering = [font for font, codes in fonts if code in codes]
        # An accented letter would put its base letter in two splits.
        if len(covering) < _FEWEST_TYPEFACES or unicodedata.decomposition(character):
            continue
        if unicodedata.category(character)[0] not in "LNS":
            continue
        outline = _outline(_draw(character, covering[0]))
        if (outlines @ outline < _LOOK_ALIKE_CORRELATION).all():
            outlines = np.vstack([outlines, outline])
            characters[character] = [_draw(character, font) for font in covering]
        if len(characters) == most:
            break
    return characters


def _draw(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """White on black, scaled to fill most of the canvas."""
    page = Image.new("L", (128, 128))
    ImageDraw.Draw(page).text((64, 64), character, 255, font, anchor="mm")
    side = _CANVAS * 3 // 4
    glyph = ImageOps.pad(page.crop(page.getbbox()), (side, side))
    return ImageOps.expand(glyph, (_CANVAS - side) // 2)


def _outline(drawing: Image.Image) -> NDArray[np.float64]:
    blurred = drawing.filter(ImageFilter.GaussianBlur(1.5)).reduce(_CANVAS // 16)
    values = np.asarray(blurred, np.float64).flatten()
    values -= values.mean()
    outline: NDArray[np.float64] = values / np.linalg.norm(values)
    return outline


def _distort(drawing: Image.Image, generator: np.random.Generator) -> Image.Image:
    angle = generator.uniform(-0.2, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn * generator.uniform(0.95, 1.35, 2)
    centre = np.full(2, _CANVAS / 2)
    offset = centre - matrix @ (centre + generator.uniform(-7, 7, 2))
    coefficients = np.column_stack([matrix, offset]).flatten().tolist()
    moved = drawing.transform(
        drawing.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    return ImageOps.invert(moved.reduce(_CANVAS // SIZE))

"""The search for copies: how many planted ones it finds, and what it takes from real data sets.

python -m benchmarks.duplicates SHEET.png SOURCE ...

Copies are planted among the first 2,000 JPEGs of each source. The sheet shows each pair that was
taken from the sources as they are, and whose bytes differ.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.common import RESULTS, record
from fsl import api
from fsl.data.glyphs import render_glyphs

TILE, PAIRS_IN_A_ROW, MOST_PLANTED = 96, 7, 2000


def halved(picture):
    return picture.resize((picture.width // 2, picture.height // 2))


CHANGES = {
    "png": lambda picture, stem: picture.save(f"{stem}.png"),
    "webp": lambda picture, stem: picture.save(f"{stem}.webp"),
    "quality 70": lambda picture, stem: picture.save(f"{stem}.jpg", quality=70),
    "halved": lambda picture, stem: halved(picture).save(f"{stem}.jpg", quality=75),
}


def packed(source):
    with TemporaryDirectory() as dest:
        return api.pack(source, dest)


def share_found(source, change):
    """The copies are spread over all classes, so that no class is taken for another."""
    files = sorted(source.rglob("*.jpg"))[:MOST_PLANTED]
    with TemporaryDirectory() as folder:
        for number, file in enumerate(files):
            own, other = (Path(folder, f"class{n}") for n in (number % 20, number // 20 % 20))
            for each in (own, other):
                each.mkdir(exist_ok=True)
            shutil.copy(file, own / f"{number}.jpg")
            change(Image.open(file), other / f"{number}-copy")
        left_out = packed(folder).left_out
    return len({Path(file).stem.removesuffix("-copy") for file in left_out}) / len(files)


def draw(pairs, file):
    rows = -(-len(pairs) // PAIRS_IN_A_ROW)
    sheet = Image.new("RGB", (PAIRS_IN_A_ROW * (2 * TILE + 8), max(1, rows) * (TILE + 8)), "grey")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, PAIRS_IN_A_ROW)
        for side, path in enumerate(pair):
            place = column * (2 * TILE + 8) + side * TILE, row * (TILE + 8)
            sheet.paste(Image.open(path).convert("RGB").resize((TILE, TILE)), place)
    sheet.save(file)


def main(sheet, sources):
    found = {
        s.name: {name: share_found(s, c) for name, c in CHANGES.items()}
        for s in sources
        if next(s.rglob("*.jpg"), None)
    }
    taken, pairs, prefix = {}, [], "same picture as "
    with TemporaryDirectory() as folder:
        render_glyphs(glyphs := Path(folder, "glyphs"))
        for source in [*sources, glyphs]:
            report = packed(source)
            own = {
                f: why.removeprefix(prefix)
                for f, why in report.left_out.items()
                if why.startswith(prefix)
            }
            pairs += [(source / file, source / kept) for file, kept in own.items()]
            images = sum(split.images for split in report.splits.values()) + len(report.left_out)
            taken[source.name] = {
                "images": images,
                "same_bytes": len(report.left_out) - len(own),
                "same_picture": len(own),
            }
        draw(pairs, sheet)
    record(RESULTS / "duplicates.json", {"share_of_planted_found": found, "taken": taken})


if __name__ == "__main__":
    main(sys.argv[1], [*map(Path, sys.argv[2:])])

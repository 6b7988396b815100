"""Copies of the predicted images, in a folder for each answer."""

import filecmp
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.predicting.reading import Named
from fsl.reports import NONE_OF_THESE, Prediction

_MOST_BYTES_IN_A_NAME = 200


def check_apart(root: Path, supports: Sequence[str]) -> None:
    """Guesses among the examples could not be told from them afterwards."""
    for support in supports:
        if root.resolve().is_relative_to(Path(support).expanduser().resolve()):
            raise UsageError(f"{root} is in the support. Sort into another folder, and look first.")


def not_yet_sorted(root: Path, images: list[Named], notes: list[str]) -> list[Named]:
    """`root` may lie among the images, with the copies of an earlier command in it."""
    top = root.resolve()

    def is_copy(image: Named) -> bool:
        return top in Path(image.name).expanduser().parent.resolve().parents

    if len(kept := [image for image in images if not is_copy(image)]) < len(images):
        notes.append(f"Passed over {len(images) - len(kept)} image(s) in the folders of {root}.")
    return kept


def sort_into(root: Path, predictions: Sequence[Prediction], listener: Listener) -> None:
    """An image that is there already is not copied again, and nothing is overwritten."""
    for done, each in enumerate(predictions):
        listener.activity("copying", done, len(predictions))
        folder = root.joinpath(*map(_plain, (each.label or NONE_OF_THESE).split("/")))
        if not folder.resolve().is_relative_to(root.resolve()):
            raise UsageError(f"{folder} is a link that leads out of {root}.")
        folder.mkdir(parents=True, exist_ok=True)
        _copy(Path(each.image).expanduser(), folder)


def _plain(name: str) -> str:
    """One folder's name, on any system."""
    plain = re.sub(r"[\\:\x00-\x1f]", "_", name) if name.strip(". ") else f"_{name}_"
    plain = plain.encode(errors="replace")[:_MOST_BYTES_IN_A_NAME].decode(errors="ignore")
    # So that two classes do not share a folder.
    return plain if plain == name else f"{plain}-{_hash(name.encode(errors='backslashreplace'))}"


def _copy(source: Path, folder: Path) -> None:
    content = source.read_bytes()
    for name in (source.name, f"{source.stem[:50]}-{_hash(content)}{source.suffix}"):
        copy = folder / name
        try:
            file = copy.open("xb")
        except FileExistsError:
            if copy.is_file() and filecmp.cmp(source, copy, shallow=False):
                return
            continue
        try:
            with file:
                file.write(content)
            return
        except BaseException:
            # A full disk or Ctrl-C would leave half a picture.
            copy.unlink()
            raise
    raise UsageError(f"{copy} exists and holds another image. Nothing is overwritten.")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]

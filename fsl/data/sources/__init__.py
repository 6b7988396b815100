"""Tell a source's layout, and find its images with the class and split of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fsl.data.sources.arrays import read_arrays
from fsl.data.sources.folders import label_folders, read_folders
from fsl.data.sources.indexes import is_cub, read_cub, read_json
from fsl.data.sources.labels import read_tables
from fsl.data.sources.lists import split_by_lists
from fsl.data.sources.names import is_hidden
from fsl.data.sources.pictures import Picture, Source
from fsl.data.sources.walking import image_folders
from fsl.errors import UsageError


@dataclass(frozen=True)
class Layout:
    """What the user says of a source, where its files cannot."""

    splits: Path | None = None
    crop: bool = False
    class_depth: int | None = None
    label_column: str | None = None


def scan(root: Path, layout: Layout = Layout()) -> Source:
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise UsageError(f"{root} {problem}. Give a folder that holds a folder per class.")
    if layout.class_depth == 0:
        raise UsageError("--class-depth counts from 1, or back from the images from -1.")
    source = Source(root, has_families=layout.class_depth is None)
    source.pictures = _read(source, layout)
    if layout.splits:
        source.pictures = split_by_lists(source.pictures, layout.splits, source)
    elif (root / "splits/train.txt").is_file():
        source.notes.append(f"The lists in {root / 'splits'} are used only by `fsl pack --splits`.")
    return source


def _read(source: Source, layout: Layout) -> Iterator[Picture]:
    root = source.root
    folders = list(_through_wrappers(root))
    if cub := next(filter(is_cub, folders), None):
        return read_cub(cub, source, layout.crop)
    if layout.crop:
        raise UsageError(f"--crop needs the boxes of CUB-200-2011, and {root} is not that.")
    for folder in folders:
        for read in (read_arrays, read_json):
            if pictures := read(folder, source):
                return pictures
    with_images = (folder for folder, _ in image_folders(root, []))
    labels = label_folders(with_images, layout.class_depth, infer=not layout.splits)
    if (
        labels
        and not layout.class_depth
        and (pictures := read_tables(folders, source, labels, layout.label_column))
    ):
        return pictures
    return read_folders(root, source.notes, labels)


def _through_wrappers(folder: Path) -> Iterator[Path]:
    """The folder, and each below it that is the only one there, as archives leave them."""
    yield folder
    inner = [path for path in folder.glob("*/") if not is_hidden(path.name)]
    if len(inner) == 1 and not inner[0].is_symlink():
        yield from _through_wrappers(inner[0])

"""Tell a source's layout, and find its images with the class and split of each."""

from collections.abc import Iterator
from pathlib import Path

from fsl.data.sources.arrays import read_arrays
from fsl.data.sources.folders import read_folders
from fsl.data.sources.indexes import is_cub, read_cub, read_json
from fsl.data.sources.pictures import Picture, Source, is_hidden
from fsl.data.sources.tables import read_ravi, split_by_lists
from fsl.errors import UsageError


def scan(root: Path, splits: Path | None = None, crop: bool = False) -> Source:
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise UsageError(f"{root} {problem}. Give a folder that holds a folder per class.")
    source = Source(root)
    source.pictures = _read(source, crop)
    if splits:
        source.pictures = split_by_lists(source.pictures, splits, source)
    elif (root / "splits/train.txt").is_file():
        source.notes.append(f"The lists in {root / 'splits'} are used only by `fsl pack --splits`.")
    return source


def _read(source: Source, crop: bool) -> Iterator[Picture]:
    folders = list(_through_wrappers(source.root))
    if cub := next(filter(is_cub, folders), None):
        return read_cub(cub, source, crop)
    if crop:
        raise UsageError(f"--crop needs the boxes of CUB-200-2011, and {source.root} is not that.")
    for folder in folders:
        for read in (read_arrays, read_json, read_ravi):
            if pictures := read(folder, source):
                return pictures
    return read_folders(source.root, source.notes)


def _through_wrappers(folder: Path) -> Iterator[Path]:
    """The folder, and each below it that is the only one there, as archives leave them."""
    yield folder
    inner = [path for path in folder.glob("*/") if not is_hidden(path.name)]
    if len(inner) == 1 and not inner[0].is_symlink():
        yield from _through_wrappers(inner[0])

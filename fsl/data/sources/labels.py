"""Sources whose labels are in tables: which tables count, and what becomes of other images."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fsl.data.sources.folders import Label
from fsl.data.sources.names import is_hidden, spelling, split_mentioned, split_named
from fsl.data.sources.pictures import Picture, Source
from fsl.data.sources.tables import SUFFIXES, Table
from fsl.data.sources.walking import Finder
from fsl.errors import UsageError, some

Labels = dict[PurePosixPath, Label]

# More are classes, and their files are notes or boxes.
_MOST_FOLDERS_SEARCHED = 12


def read_tables(
    folders: list[Path], source: Source, by_folder: Labels, label_column: str | None
) -> Iterator[Picture] | None:
    """None if the folders say all that the tables do. Each of `folders` wraps the next."""
    finder, classes = Finder(source.root), {label for label in by_folder.values() if label.name}
    has_splits = len({label.split for label in classes} - {None}) > 1
    # A container of images, such as `train_images`, is no class.
    names = {label.name for label in classes if not split_mentioned(label.name)}
    # miniImageNet's tables only repeat what its split folders say.
    paths = [
        p for p in _candidates(folders) if label_column or not (has_splits and split_named(p.stem))
    ]
    tables = _with_labels([t for p in paths if (t := _read(p, finder, names))], label_column)
    if label_column and not tables:
        raise UsageError(f"--label-column needs a table of images, and {source.root} has none.")
    listings = {}
    for table in tables:
        if (
            label_column
            or _is_named(table, None)
            or not _is_beside_classes(table, finder, by_folder, names)
        ):
            listings[table.path] = list(_pictures(table, finder, by_folder, label_column))
        else:
            source.notes.append(
                f"Went by the folders. For the labels in {table.path}, give --label-column."
            )
    pictures = _joined(listings)
    if listings and not pictures and len(names) < 2:
        raise UsageError(f"No image has one label in {some([*map(str, listings)])}.")
    if not pictures or (not label_column and _repeats_folders(pictures, by_folder)):
        return None
    source.notes.append(f"Read the labels in {some([path.name for path in listings])}.")
    return _with_the_rest(pictures, finder, by_folder, source.notes)


def _candidates(folders: list[Path]) -> list[Path]:
    def inside(parent: Path) -> list[Path]:
        inner = sorted(path for path in parent.glob("*/") if not is_hidden(path.name))
        if len(inner) <= _MOST_FOLDERS_SEARCHED:
            return inner
        return [path for path in inner if path.name in ("split", "splits")]

    below = inside(folders[-1])
    places = folders + below
    places += [path for place in below for path in inside(place) if split_named(path.name)]
    return [
        place / name
        for place in places
        for name in sorted(name for name in os.listdir(place) if name.lower().endswith(SUFFIXES))
        # Kaggle's sample of a submission has made-up labels.
        if not is_hidden(name) and "submission" not in name.lower() and (place / name).is_file()
    ]


def _split_of(table: Path, root: Path) -> str | None:
    return split_mentioned(table.stem) or split_mentioned(table.parent.relative_to(root).name)


def _read(path: Path, finder: Finder, classes: set[str]) -> Table | None:
    """Beside class folders, a file that is no table may be anything, and is no mistake."""
    is_text, has_classes = path.suffix.lower() == ".txt", len(classes) > 1
    try:
        table = Table.read(path, finder.knows)
    except UsageError:
        is_expected = _split_of(path, finder.root) or path.stem.lower() in ("metadata", "labels")
        if not is_text and (is_expected or not has_classes):
            raise
        return None
    if table is None and split_named(path.stem) and not (is_text or has_classes):
        raise UsageError(f"{path} names none of the images in {finder.root}.")
    return table


def _is_named(table: Table, choice: str | None) -> bool:
    """Whether its header says where the labels are."""
    return bool(table.named_labels(choice)) or (not choice and table.is_one_hot())


def _with_labels(tables: list[Table], choice: str | None) -> list[Table]:
    """Kaggle's table of test images has the columns of the other, but for the label."""
    if named := [table for table in tables if _is_named(table, choice)]:
        # Where some splits' tables have a header, one without is still a split's.
        return named + [
            t for t in tables if t.header is None and split_named(t.path.stem) and t.other_names
        ]
    names = [table.other_names for table in tables]
    return [
        t for t, own in zip(tables, names, strict=True) if own and not any(own < n for n in names)
    ]


def _is_beside_classes(table: Table, finder: Finder, by_folder: Labels, classes: set[str]) -> bool:
    """Whether its images are in class folders, so that it may only describe them."""
    split = _split_of(table.path, finder.root)
    folders = {
        PurePosixPath(finder.file(file, table.path, "", split)).parent for file in table.files
    }
    own = {by_folder[folder].name for folder in folders if folder in by_folder} & classes
    is_within = any(finder.root / folder == table.path.parent for folder in folders)
    return len(own) > 1 or bool(own and is_within and len(classes) > 1)


def _pictures(
    table: Table, finder: Finder, by_folder: Labels, choice: str | None
) -> Iterator[Picture]:
    of_table = _split_of(table.path, finder.root)
    for given, label, split in table.labelled(choice):
        if label is not None:
            file = finder.file(given, table.path, label, split or of_table)
            where = by_folder.get(PurePosixPath(file).parent, Label(None, ""))
            yield Picture(split or of_table or where.split or split_named(where.name), label, file)


def _joined(listings: dict[Path, list[Picture]]) -> list[Picture]:
    """A table of all images may lie beside those of the splits."""
    seen: dict[str, tuple[Path, str]] = {}
    pictures = []
    for table in sorted(listings, key=lambda table: not any(p.split for p in listings[table])):
        for picture in listings[table]:
            first, label = seen.setdefault(picture.file, (table, picture.label))
            if first == table:
                pictures.append(picture)
            elif spelling(label) != spelling(picture.label):
                raise UsageError(
                    f"{picture.file} is {label} in {first}, and {picture.label} in {table}. "
                    "Mend one of them, or move it away."
                )
    return pictures


def _repeats_folders(pictures: list[Picture], by_folder: Labels) -> bool:
    """Whether each label is one class folder, and the tables give no splits that those lack."""
    pairs, adds_splits = set(), False
    for picture in pictures:
        where = by_folder.get(PurePosixPath(picture.file).parent)
        if not (where and where.name):
            return False
        pairs.add((picture.label, where.name))
        adds_splits |= picture.split != where.split
    labels, names = map(set, zip(*pairs, strict=True))
    return len(labels) == len(names) == len(pairs) and not adds_splits


def _with_the_rest(
    pictures: list[Picture], finder: Finder, by_folder: Labels, notes: list[str]
) -> Iterator[Picture]:
    """A split that no table touches may have class folders, as Tiny ImageNet's `train` has."""
    yield from pictures
    listed = {picture.file for picture in pictures}
    touched = {by_folder.get(PurePosixPath(file).parent, Label(None, "")).split for file in listed}
    unlabelled = []
    for folder, files in finder.folders.items():
        split, name = by_folder[PurePosixPath(folder)]
        if name and split and split not in touched:
            yield from (Picture(split, name, file) for file in files)
        else:
            unlabelled += [file for file in files if file not in listed]
    if unlabelled:
        notes.append(
            f"Passed over {len(unlabelled)} image(s) without one label: {some(unlabelled)}."
        )

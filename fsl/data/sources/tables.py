"""Ravi and Larochelle's CSV files, and lists of each split's classes."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fsl.data.images import Edit
from fsl.data.sources.folders import is_image
from fsl.data.sources.pictures import Picture, Source, read_lines, split_files
from fsl.errors import UsageError, some

_SEPARATORS = ",;\t"
_FILE, _LABELS = "filename", ("label", "class")


def read_ravi(folder: Path, source: Source) -> Iterator[Picture] | None:
    """Beside class folders, the CSV files only repeat what those say, and are not read."""
    places = (folder, folder / "split", folder / "splits")
    tables = next(filter(None, (split_files(place, r"(.+)\.csv") for place in places)), None)
    if not tables:
        return None
    images = folder / "images"
    if not images.is_dir():
        if not any(is_image(entry.name) for entry in os.scandir(folder)):
            return None
        images = folder
    prefix = "".join(f"{part}/" for part in images.relative_to(source.root).parts)
    return (
        Picture(split, label, prefix + file)
        for split, table in tables.items()
        for file, label in _rows(table)
    )


def _header(lines: list[str]) -> tuple[int, str, list[int]] | None:
    """Its line, its separator, and the columns of the file and the label."""
    for number, line in enumerate(lines[:20]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if _FILE in names and (labels := [name for name in _LABELS if name in names]):
                return number, separator, [names.index(_FILE), names.index(labels[0])]
    return None


def _rows(table: Path) -> Iterator[tuple[str, str]]:
    lines = read_lines(table)
    if not (header := _header(lines)):
        raise UsageError(f"{table} needs a header with the columns filename and label.")
    start, separator, columns = header
    count = 0
    for number, line in enumerate(lines[start + 1 :], start + 2):
        # Line by line, or one stray quotation mark would swallow the rest.
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if not "".join(cells).strip() or line == lines[start]:
            continue
        file, label = (cells[column].strip() if column < len(cells) else "" for column in columns)
        if not (file and label):
            raise UsageError(f"Line {number} of {table} lacks a file name or a label: {line}")
        count += 1
        yield file, label
    if not count:
        raise UsageError(f"{table} lists no images.")


def split_by_lists(pictures: Iterator[Picture], folder: Path, source: Source) -> Iterator[Picture]:
    """A line names a class by the end of its path. With `/rot090`, it is that class turned."""
    lists = split_files(folder, r"(.+)\.(?:txt|csv)")
    if not lists:
        raise UsageError(f"{folder} is not a folder with train.txt, val.txt and test.txt.")
    lines: dict[str, str] = {}
    wanted: dict[str, list[tuple[str, str, int]]] = {}
    for split, file in lists.items():
        for line in _class_lines(file):
            if lines.setdefault(line, split) != split:
                raise UsageError(f"{line} is listed for both {lines[line]} and {split}.")
            # A comma may be part of the name, or begin a further column.
            for name in {line, re.split(f"[{_SEPARATORS}]", line)[0].strip(' "')}:
                turned = re.fullmatch(r"(.+)/rot(000|090|180|270)", name)
                path, degrees = (turned[1], int(turned[2])) if turned else (name, 0)
                wanted.setdefault(path, []).append((line, name, degrees))
    matched: dict[str, str] = {}
    unlisted = set()
    for picture in pictures:
        parts = picture.label.split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        listed = next((wanted[end] for end in ends if end in wanted), [])
        if not listed:
            unlisted.add(picture.label)
        for line, name, degrees in listed:
            if matched.setdefault(line, picture.label) != picture.label:
                raise UsageError(
                    f"{line} could be {matched[line]} or {picture.label}. List its whole path."
                )
            edit = Edit(picture.edit.box, degrees)
            yield picture._replace(split=lines[line], label=name, edit=edit)
    if missing := [line for line in lines if line not in matched]:
        raise UsageError(f"{source.root} lacks {len(missing)} listed class(es): {some(missing)}.")
    if unlisted:
        source.notes.append(
            f"Passed over {len(unlisted)} unlisted class(es): {some(sorted(unlisted))}."
        )


def _class_lines(file: Path) -> list[str]:
    lines = read_lines(file)
    names = (label for _, label in _rows(file)) if _header(lines) else map(str.strip, lines)
    found = list(dict.fromkeys(name for name in names if name.strip(f'{_SEPARATORS} "')))
    if not found:
        raise UsageError(f"{file} lists no classes.")
    return found

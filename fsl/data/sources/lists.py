"""Lists of each split's classes."""

import re
from collections.abc import Iterator
from pathlib import Path

from fsl.data.images import Edit
from fsl.data.sources.pictures import Picture, Source, read_lines, split_files
from fsl.data.sources.tables import SEPARATORS, Table
from fsl.errors import UsageError, some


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
            for name in {line, re.split(f"[{SEPARATORS}]", line)[0].strip(' "')}:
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
    table = Table.read(file)
    if table and table.header:
        names = [row.label or "" for row in table.labelled(None)]
    else:
        names = [line.strip() for line in read_lines(file)]
    found = list(dict.fromkeys(name for name in names if name.strip(f'{SEPARATORS} "')))
    if not found:
        raise UsageError(f"{file} lists no classes.")
    return found

"""What every layout is read into: a stream of labelled pictures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fsl.data.images import Edit
from fsl.data.sources.names import is_hidden, split_named
from fsl.errors import UsageError

Content = bytes | NDArray[np.uint8]


class Picture(NamedTuple):
    split: str | None
    label: str
    file: str
    """Relative to the source's root."""
    edit: Edit = Edit()
    held: int | None = None
    """Its place in `Source.held`, if it has no file of its own."""


@dataclass
class Source:
    """Its notes and what it holds are complete once its pictures have been read."""

    root: Path
    pictures: Iterator[Picture] = field(default_factory=lambda: iter(()))
    held: list[Content] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_families: bool = True
    """Whether nested classes of one folder might be one thing, and so share a split."""


def split_files(folder: Path, pattern: str) -> dict[str, Path]:
    """The files whose names match, by the split that the pattern's first group names."""
    found: dict[str, Path] = {}
    for file in sorted(folder.glob("*.*")):
        match = re.fullmatch(pattern, file.name, re.IGNORECASE)
        if match and not is_hidden(file.name) and (split := split_named(match[1])):
            if split in found:
                raise UsageError(f"{found[split]} and {file.name} are both {split}. Move one away.")
            found[split] = file
    return found


def read_lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as that.") from error
    except FileNotFoundError as error:
        raise UsageError(f"{file} is missing.") from error

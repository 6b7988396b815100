"""One table of images and their labels, whatever its separator and its columns are called."""

import csv
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fsl.data.sources.names import is_image, split_named
from fsl.data.sources.pictures import read_lines
from fsl.errors import UsageError, some

SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
SEPARATORS = ",;\t"

_FILE = re.compile(r"(file|image|img)(name|path|id)?s?|path")
_FLAG = re.compile(r"[01](\.0*)?|")
# The names of the first kind leave no doubt, whatever else the table has.
_LABELS = (r"labels?|class(name)?", r"(label|class|category)(name|id)?|species|breed|target")
_NO_LABEL = ("", "-1", "N/A", "#N/A", "NA", "NaN", "NULL", "null")
_LINES_BEFORE_ROWS, _ROWS_SAMPLED = 20, 200


class Row(NamedTuple):
    file: str
    label: str | None
    split: str | None


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str] | None
    rows: dict[int, list[str]]
    """By the number of their line."""
    file_column: int

    @classmethod
    def read(cls, path: Path, is_known: Callable[[str], bool] = is_image) -> "Table | None":
        """None if it lists no images. `is_known` says whether a cell, such as an id, names one."""
        is_text = path.suffix.lower() == ".txt"

        def is_file(cell: str) -> bool:
            return is_image(re.split(r"[\\/]", cell)[-1]) or (not is_text and is_known(cell))

        lines = read_lines(path)
        if path.suffix.lower() == ".jsonl":
            header, rows = _json_lines(path, lines)
        else:
            header, rows = _delimited(lines, is_file, SEPARATORS + " " * is_text)
        sample = list(itertools.islice(rows.values(), _ROWS_SAMPLED))
        # A label such as 3 may name a file too, but few of them differ.
        columns = itertools.zip_longest(*sample, fillvalue="")
        counts = [len(set(filter(is_file, column))) for column in columns]
        named = [n for n, name in enumerate(header or ()) if _FILE.fullmatch(_plain(name))]
        if not any(counts):
            return cls(path, header, rows, named[0]) if named else None
        best = max(range(len(counts)), key=lambda n: (counts[n], n in named))
        return cls(path, header, rows, best)

    @property
    def files(self) -> Iterator[str]:
        return filter(None, self._column(self.file_column))

    def named_labels(self, choice: str | None) -> list[int]:
        """The columns whose names say that they hold the labels."""
        names = {n: _plain(self._name(n)) for n in self._others()}
        patterns = [re.escape(_plain(choice))] if choice else _LABELS
        found = ([n for n in names if re.fullmatch(pattern, names[n])] for pattern in patterns)
        return next(filter(None, found), [])

    def is_one_hot(self) -> bool:
        """As Roboflow's: a column for each class, with a 1 in the image's own."""
        others = self._others()
        return bool(self.header and self.rows) and len(others) > 1 and self._flags() == others

    def _flags(self) -> list[int]:
        """The columns of 0 and 1."""
        return [n for n in self._others() if all(map(_FLAG.fullmatch, {*self._column(n)}))]

    @property
    def other_names(self) -> set[str]:
        """Of the columns that could hold labels."""
        return {self._name(n) for n in self._others()}

    def labelled(self, choice: str | None) -> Iterator[Row]:
        if not self.rows:
            raise UsageError(f"{self.path} lists no images.")
        is_one_hot = not choice and self.is_one_hot()
        columns = self._others() if is_one_hot else [self._label_column(choice)]
        of_splits = self._split_columns()
        for number, cells in self.rows.items():
            if len(cells) <= max(self.file_column, *columns) or not cells[self.file_column]:
                raise UsageError(
                    f"Line {number} of {self.path} lacks a file name or a label: {', '.join(cells)}"
                )
            if is_one_hot:
                names = [self._name(n) for n in columns if cells[n].startswith("1")]
                label = names[0] if len(names) == 1 and names != ["Unlabeled"] else ""
            else:
                label = cells[columns[0]]
            split = split_named(cells[of_splits[0]]) if of_splits else None
            yield Row(cells[self.file_column], None if label in _NO_LABEL else label, split)

    def _label_column(self, choice: str | None) -> int:
        others, found = self._others(), self.named_labels(choice)
        if not (found or choice):
            # Without a header, numbers are boxes. A column in which every row differs is an id.
            words = [n for n in others if not all(map(_is_number, self._column(n)))]
            found = words if words and self.header is None else others
            found = [n for n in found if len({*self._column(n)}) < len(self.rows)] or found
        if len(found) == 1:
            return found[0]
        names = some([self._name(n) for n in found or others], 20)
        problem = (
            f"has no column {choice}" if choice else "has several columns that could be the label"
        )
        remedy = "fsl pack SOURCE DEST --label-column NAME"
        if not choice and len(flags := self._flags()) > 1:
            rest = some([self._name(n) for n in others if n not in flags], 20)
            remedy += f"\nOr, if each column of 0 and 1 is a class, remove the others: {rest}."
        raise UsageError(f"{self.path} {problem}. Choose from: {names}.\n{remedy}")

    def _name(self, column: int) -> str:
        return self.header[column] if self.header else str(column + 1)

    def _column(self, column: int) -> Iterator[str]:
        return (cells[column] if column < len(cells) else "" for cells in self.rows.values())

    def _columns(self) -> list[int]:
        """Without the nameless one in which pandas numbers the rows."""
        count = len(self.header or next(iter(self.rows.values())))
        return [n for n in range(count) if self._name(n) and n != self.file_column]

    def _split_columns(self) -> list[int]:
        return [n for n in self._columns() if self.rows and all(map(split_named, self._column(n)))]

    def _others(self) -> list[int]:
        of_splits = self._split_columns()
        return [n for n in self._columns() if n not in of_splits]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"-?[\d.]+", cell) is not None


def _cleaned(cell: str) -> str:
    # pandas writes whole numbers with a point, once one of a column is missing.
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", cell.strip()))


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = [line]
    return [*map(_cleaned, cells)]


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """By the number of their last line, as a quoted caption may have several."""
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return {reader.line_num: [*map(_cleaned, cells)] for cells in reader}  # noqa: B035
    except csv.Error:
        # A stray quotation mark would swallow the rest.
        return {number: _cells(line, separator) for number, line in enumerate(lines, 1)}


def _delimited(
    lines: list[str], is_file: Callable[[str], bool], separators: str
) -> tuple[list[str] | None, dict[int, list[str]]]:
    """Title rows are passed over, and so are blank rows and a header that comes again."""
    top = lines[: 2 * _LINES_BEFORE_ROWS]

    def rows_in(separator: str) -> tuple[int, int]:
        rows = [cells for line in top if len(cells := _cells(line, separator)) > 1]
        return sum(any(map(is_file, cells)) for cells in rows), len(rows)

    separator = max(separators, key=rows_in)
    above, fewest = [], 2 if rows_in(separator)[1] else 1
    for number, line in enumerate(top[:_LINES_BEFORE_ROWS]):
        cells = _cells(line, separator)
        names = [_plain(cell) for cell in cells]
        if sum(map(bool, cells)) < fewest:
            continue
        is_named = any(re.fullmatch("|".join([_FILE.pattern, *_LABELS]), name) for name in names)
        if any(is_image(cell) if is_named else is_file(cell) for cell in cells):
            break
        above.append((is_named, number))
    else:
        if not any(is_named for is_named, _ in above):
            return None, {}
    # The first that has a familiar name, and otherwise the one just above the rows.
    familiar = [line for is_named, line in above if is_named]
    start = familiar[0] if familiar else above[-1][1] if above else None
    header = None if start is None else _cells(lines[start], separator)
    first = number if start is None else start + 1
    rows = _rows(lines[first:], separator).items()
    return header, {first + n: cells for n, cells in rows if any(cells) and cells != header}


def _json_lines(path: Path, lines: list[str]) -> tuple[list[str] | None, dict[int, list[str]]]:
    def text(value: object) -> str:
        if isinstance(value, list):
            return text(value[0]) if len(value) == 1 else ""
        return "" if value is None else _cleaned(str(value))

    records = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records[number] = {key: text(value) for key, value in json.loads(line).items()}
        except (ValueError, AttributeError) as error:
            raise UsageError(f"Line {number} of {path} is not a JSON object: {line}") from error
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, {n: [record.get(key, "") for key in header] for n, record in records.items()}

"""Progress and messages on stderr, and results on stdout."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn
from rich.table import Column, Table
from rich.text import Text

from fsl.listener import Listener

_SECONDS_BETWEEN_LINES = 20


def printable(text: str) -> str:
    """A file's name may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(printable(text), flush=True)


class _Display(Progress):
    """The bar, under a search's table."""

    rows: Sequence[dict[str, str]] = ()

    def get_renderables(self) -> Iterator[RenderableType]:
        if rows := self.rows:
            columns = [key for key in rows[0] if any(row[key] for row in rows)]
            table = Table(*(Column(Text(printable(key))) for key in columns), box=None)
            # Rows that do not fit the screen could not be drawn over. The running ones are kept.
            ended = [row for row in rows if row["state"] in ("finished", "stopped", "failed")]
            hidden = ended[max(0, self.console.height - 4 - len(rows) + len(ended)) :]
            for row in rows:
                if row not in hidden:
                    table.add_row(*(Text(printable(row[key])) for key in columns))
            yield table
        yield from super().get_renderables()


class _Terminal(Listener):
    """A bar on a terminal. In a log, such as a Ray job's, a line now and then."""

    def __init__(self, bar: _Display) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None, left="")
        self._text, self._first, self._started, self._last_line = "", 0, 0.0, 0.0

    def note(self, text: str) -> None:
        self._bar.console.print(
            printable(text), markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    def table(self, rows: list[dict[str, str]]) -> None:
        self._bar.rows = rows

    def activity(self, text: str, done: int = 0, total: int | None = None) -> None:
        now, left = time.monotonic(), ""
        if text != self._text:
            self._text, self._first, self._started, self._last_line = text, done, now, float("-inf")
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(text, total=total, completed=done, left="")
        if total and done > self._first:
            seconds = (now - self._started) * (total - done) / (done - self._first)
            left = f"{timedelta(seconds=round(seconds))} left"
        self._bar.update(self._task, completed=done, left=left)
        if self._bar.disable and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(f"{text}: {done}/{total}  {left}".rstrip() if total else text)


@contextmanager
def terminal() -> Iterator[Listener]:
    console = Console(stderr=True)
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
    )
    bar = _Display(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    with bar:
        yield _Terminal(bar)

"""Progress in a Jupyter notebook."""

import html
import sys
import time
from typing import Any

from fsl.listener import LOG, Listener

_SECONDS_BETWEEN_UPDATES = 0.5


class _Notebook(Listener):
    """Notes are printed. One line under the cell shows the progress, until the cell ends."""

    def __init__(self, shell: Any) -> None:
        self._display, self._text, self._due = sys.modules["IPython.display"], "", 0.0
        self._line: Any = None
        shell.events.register("post_run_cell", self._clear)

    def note(self, text: str) -> None:
        print(text)

    def activity(self, text: str, done: int = 0, total: int | None = None) -> None:
        if text == self._text and time.monotonic() < self._due:
            return
        self._text, self._due = text, time.monotonic() + _SECONDS_BETWEEN_UPDATES
        share = f' value="{done}" max="{total}"' if total else ""
        count = f" {done:,}/{total:,}" if total else ""
        line = self._display.HTML(f"<progress{share}></progress> {html.escape(text)}{count}")
        if self._line:
            self._line.update(line)
        else:
            self._line = self._display.display(line, display_id=True)

    def _clear(self, _: object) -> None:
        if self._line:
            self._line.update(self._display.HTML(""))
        self._line, self._text = None, ""


def _listener() -> Listener:
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return _Notebook(shell) if shell else LOG


PROGRESS = _listener()
"""What the functions report to by default."""

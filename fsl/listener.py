"""How the library tells its caller what is going on."""

import logging
from collections.abc import Iterable

_log = logging.getLogger("fsl")


class Listener:
    """Logs notes and ignores progress. The command line shows both."""

    def note(self, text: str) -> None:
        """Something that was decided for the user, or left out."""
        _log.info(text)

    def note_all(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.note(text)

    def activity(self, text: str, done: int = 0, total: int | None = None) -> None:
        """What is being done now, and how far it has come."""

    def table(self, rows: list[dict[str, str]]) -> None:
        """How a search's trials stand now. Every row has the same keys."""


LOG = Listener()

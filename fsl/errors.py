"""Failures that are reported in a few lines, without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Sequence

_FULL_DISK = ("No space left on device", "database or disk is full", "Disk quota exceeded")


class FslError(Exception):
    """A failure whose message tells the user all that there is to know."""

    exit_status = 1


class UsageError(FslError):
    """A mistake in the request or its input. The message names the cause and the remedy."""

    exit_status = 2


class StorageError(UsageError):
    """A bucket is out of reach, or refuses a request."""


class DamagedError(UsageError):
    """A stored record is not as it was written."""


class TrainingError(FslError):
    """The settings make the loss NaN, or need too much memory. Other settings may do well."""


def suggest(typed: str, valid: Iterable[str], most: int = 50) -> str:
    """A sentence that offers the nearest valid name, or else lists them."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(typed, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {some(names, most)}."


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def is_disk_full(error: BaseException | None) -> bool:
    """Also as the cause of another error. SQLite, MLflow and Ray keep only the words."""
    while error:
        is_os_error = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if is_os_error or any(words in str(error) for words in _FULL_DISK):
            return True
        error = error.__cause__ or error.__context__
    return False

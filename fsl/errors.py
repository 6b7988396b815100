"""Failures that are reported in a few lines, without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class FslError(Exception):
    """A failure whose message tells the user all that there is to know."""

    exit_status = 1


class UsageError(FslError):
    """A mistake in the request or its input. The message names the cause and the remedy."""

    exit_status = 2


class StorageError(UsageError):
    """A bucket is out of reach, or refuses a request."""


class DivergedError(FslError):
    """The settings make the loss or the weights NaN, so trying again would not help."""


def suggest(typed: str, valid: Iterable[str], most: int = 50) -> str:
    """A sentence that offers the nearest valid name, or else lists them."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(typed, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {some(names, most)}."


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest

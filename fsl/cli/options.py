"""The options that commands in several files take."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Storage = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="Where stages, checkpoints and models go. Default: FSL_STORAGE, else FSL_HOME.",
    ),
]

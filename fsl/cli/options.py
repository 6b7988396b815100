"""The options that commands in several files take."""

from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Storage = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="Where stages, checkpoints and models go. Default: FSL_STORAGE, else FSL_HOME.",
    ),
]
MODEL_HELP = "A model folder, a run's name, a runs:/ or models:/ URI, or timm/NAME."
Model = Annotated[str, Argument(help=MODEL_HELP)]
SkipBad = Annotated[bool, Option("--skip-bad", help="Leave out unreadable images.")]
HEADS_HELP = (
    "own, whitened, cosine, simpleshot or finetune; or the transductive bd-cspn, laplacianshot, "
    "tim, alpha-tim, pt-map or transductive-finetuning."
)

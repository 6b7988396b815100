"""`fsl predict` and `fsl export`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from fsl.api.finding import find_model, find_storage
from fsl.listener import LOG, Listener

if TYPE_CHECKING:
    from fsl.predicting.predictor import Predictor

Source = str | os.PathLike[str]


def load(
    model: Source,
    support: Source | Iterable[Source] = (),
    *,
    precision: Literal["auto", "bfloat16", "float32"] = "float32",
    skip_bad: bool = False,
    storage: str | None = None,
    listener: Listener = LOG,
) -> "Predictor":
    """A classifier for the classes in `support`: folders of class folders, or saved supports."""
    listener.activity("loading the model")
    from fsl.predicting.predictor import Predictor

    folder = find_model(os.fspath(model), find_storage(storage))
    predictor = Predictor(folder, precision, skip_bad, listener)
    sources = [support] if isinstance(support, str | os.PathLike) else support
    # Saved ones first, as they say how the others are to be read.
    for source in sorted(sources, key=lambda source: os.path.isdir(os.path.expanduser(source))):
        predictor.add_support(source)
    return predictor

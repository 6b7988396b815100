"""The loader of a logged model: a table of images in, and a table of labels out."""

from typing import Any

import pandas

from fsl.errors import UsageError
from fsl.predicting.predictor import Predictor
from fsl.predicting.reading import Named
from fsl.storage import locate


class _Table:
    """The labelled rows are the support. The answer has a row for each of the others."""

    def __init__(self, folder: str) -> None:
        self._predictor = Predictor(locate(folder))

    def predict(self, table: Any, params: dict[str, Any] | None = None) -> Any:
        labels = table["label"].fillna("") if "label" in table else pandas.Series("", table.index)
        # Never paths, by which a served model's clients could read the server's files.
        if not all(isinstance(image, bytes | bytearray) for image in table["image"]):
            raise UsageError("The column `image` must hold the bytes of image files.")
        rows = [Named(f"row {index}", bytes(image)) for index, image in table["image"].items()]
        is_query = (labels == "").to_numpy()
        support = [row for row, query in zip(rows, is_query, strict=True) if not query]
        queries = [row for row, query in zip(rows, is_query, strict=True) if query]
        # One of its own, as a server answers requests in several threads.
        predictor = self._predictor.without_support().add_named(list(labels[~is_query]), support)
        answers = predictor.predict_named(queries, (params or {}).get("min_probability", 0.0))
        return pandas.DataFrame(
            [(answer.label, answer.probability) for answer in answers],
            table.index[is_query],
            ["label", "probability"],
        )


def _load_pyfunc(folder: str) -> _Table:
    """MLflow calls it by this name."""
    return _Table(folder)

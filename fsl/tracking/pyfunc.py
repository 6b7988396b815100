"""The loader of a logged model: a table of images in, and a table of labels out."""

from typing import Any

import pandas
from mlflow.exceptions import MlflowException

from fsl.errors import UsageError
from fsl.predicting.predictor import Predictor
from fsl.predicting.reading import Named
from fsl.storage import locate
from fsl.tracking.flavour import ANSWERS, SERVING, SUPPORT, Serving


class _Table:
    """Labelled rows are the support, unless the model has one. Each other row gets an answer."""

    def __init__(self, folder: str) -> None:
        serving = Serving.load(locate(folder) / SERVING)
        self._predictor = Predictor(locate(folder), serving.head if serving else None)
        if serving:
            self._predictor.add_support(f"{folder}/{SUPPORT}").classifier()

    def predict(self, table: Any, params: dict[str, Any] | None = None) -> Any:
        try:
            return self._answer(table, params or {})
        except UsageError as error:
            # Of any other error, a server tells its client nothing.
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, table: Any, params: dict[str, Any]) -> Any:
        labels = table["label"].fillna("") if "label" in table else pandas.Series("", table.index)
        # Never paths, by which a served model's clients could read the server's files.
        if not all(isinstance(image, bytes | bytearray) for image in table["image"]):
            raise UsageError("The column `image` must hold the bytes of image files.")
        rows = [Named(f"row {index}", bytes(image)) for index, image in table["image"].items()]
        is_query = (labels == "").to_numpy()
        support = [row for row, query in zip(rows, is_query, strict=True) if not query]
        queries = [row for row, query in zip(rows, is_query, strict=True) if query]
        predictor = self._predictor
        if not predictor.support.rows:
            # One of its own, as a server answers requests in several threads.
            predictor = predictor.without_support().add_named(list(labels[~is_query]), support)
        elif support:
            raise UsageError("This model has its support inside, and takes no column `label`.")
        answers = predictor.predict_named(queries, **params)
        cells = [[getattr(answer, column) for column in ANSWERS] for answer in answers]
        # In a column of another type None becomes NaN, which a server would send as invalid JSON.
        found = pandas.DataFrame(cells, table.index[is_query], ANSWERS, object)
        is_known = all(answer.familiarity is not None for answer in answers)
        return found.astype({"probability": float, "familiarity": float if is_known else object})


def _load_pyfunc(folder: str) -> _Table:
    """MLflow calls it by this name."""
    return _Table(folder)

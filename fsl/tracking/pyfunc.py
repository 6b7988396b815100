"""A model folder as an MLflow model. It is loaded by this module, and holds no pickle."""

import platform
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

import fsl
from fsl.errors import UsageError
from fsl.models.backbones.pretrained import is_timm
from fsl.models.saving import read_card
from fsl.predicting.predictor import Predictor
from fsl.predicting.reading import Named
from fsl.storage import locate

_CODE, _REQUIREMENTS, _ENVIRONMENT = "fsl.zip", "requirements.txt", "python_env.yaml"
_NEEDED = (
    "mlflow",
    "torch",
    "pillow",
    "pillow-heif",
    "pydantic",
    "platformdirs",
    "safetensors",
    "opencv-python-headless",
)
_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image"), ColSpec("string", "label", required=False)]),
    Schema([ColSpec("string", "label", required=False), ColSpec("double", "probability")]),
    ParamSchema([ParamSpec("min_probability", "double", 0.0)]),
)


def add_flavour(folder: Path) -> None:
    """With fsl's source inside: asked for by name, pip would install some other package."""
    package = Path(fsl.__file__).parent
    with zipfile.ZipFile(
        folder / _CODE, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as code:
        for file in sorted(package.rglob("*.py")):
            code.write(file, file.relative_to(package.parent))
    needed = _NEEDED + ("timm",) * is_timm(read_card(locate(folder)).model.backbone)
    pins = (f"{name}=={metadata.version(name).partition('+')[0]}\n" for name in needed)
    (folder / _REQUIREMENTS).write_text("".join(pins))
    python = platform.python_version()
    (folder / _ENVIRONMENT).write_text(
        f"python: {python}\nbuild_dependencies: [pip]\ndependencies: [-r {_REQUIREMENTS}]\n"
    )
    model = Model(signature=_SIGNATURE)
    mlflow.pyfunc.add_to_model(model, __name__, code=_CODE, python_env=_ENVIRONMENT)
    model.save(str(folder / "MLmodel"))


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

"""What makes a model folder an MLflow model. `pyfunc.py` loads it, and it holds no pickle."""

import functools
import io
import platform
import zipfile
from importlib import metadata
from pathlib import Path

import fsl
from fsl.models.backbones.pretrained import is_timm
from fsl.models.saving import read_card
from fsl.records import Record
from fsl.storage import locate

ANSWERS = ["label", "probability", "familiarity"]
SERVING, SUPPORT = "serving.json", "support.safetensors"
"""Only in a model that has its support inside."""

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


class Serving(Record):
    head: str


def add_flavour(folder: Path) -> None:
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    (folder / _CODE).write_bytes(_source())
    needed = _NEEDED + ("timm",) * is_timm(read_card(locate(folder)).model.backbone)
    pins = (f"{name}=={metadata.version(name).partition('+')[0]}\n" for name in needed)
    (folder / _REQUIREMENTS).write_text("".join(pins))
    python = platform.python_version()
    (folder / _ENVIRONMENT).write_text(
        f"python: {python}\nbuild_dependencies: [pip]\ndependencies: [-r {_REQUIREMENTS}]\n"
    )
    label = ColSpec("string", "label", required=False)
    familiarity = ColSpec("double", "familiarity", required=False)
    signature = ModelSignature(
        Schema([ColSpec("binary", "image"), *[label] * (not (folder / SERVING).exists())]),
        Schema([label, ColSpec("double", "probability"), familiarity]),
        ParamSchema([ParamSpec(f"min_{name}", "double", 0.0) for name in ANSWERS[1:]]),
    )
    model = Model(signature=signature)
    mlflow.pyfunc.add_to_model(model, "fsl.tracking.pyfunc", code=_CODE, python_env=_ENVIRONMENT)
    model.save(str(folder / "MLmodel"))


@functools.cache
def _source() -> bytes:
    """It travels with the model: asked for fsl by name, pip would install some other package."""
    package, stream = Path(fsl.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as code:
        for file in sorted(package.rglob("*.py")):
            code.write(file, file.relative_to(package.parent))
    return stream.getvalue()

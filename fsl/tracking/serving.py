"""An MLflow model that has its support inside, and answers from an image's bytes."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fsl.errors import some
from fsl.models.saving import copy_model
from fsl.predicting.predictor import Predictor
from fsl.storage import Location, locate
from fsl.tracking.flavour import SERVING, SUPPORT, Serving, add_flavour
from fsl.tracking.logger import RunLogger
from fsl.tracking.markdown import escaped, facts
from fsl.tracking.store import Store


def export_mlflow(
    predictor: Predictor, model: str, out: Location | None, name: str | None
) -> str | None:
    """Into the folder `out`, and as a version of the registered `name`, whose URI it gives."""
    predictor.check_inductive("exported")
    with TemporaryDirectory() as temporary:
        copy_model(predictor.folder, folder := locate(temporary))
        predictor.support.save(folder / SUPPORT)
        Serving(head=predictor.head).store(folder / SERVING)
        add_flavour(Path(temporary))
        registered = _register(predictor, model, temporary, name) if name else None
        if out:
            for file in folder.sizes():
                (out / file).write((folder / file).read())
    return registered


def _register(predictor: Predictor, model: str, folder: str, name: str) -> str:
    store, classes = Store(), predictor.classes
    run = RunLogger(store.client, store.client.create_run(store.runs, run_name=f"export {name}"))
    with run.running():
        run.log_params({"model": model, "head": predictor.head, "classes": len(classes)})
        uri = store.register(store.log_model_folder(run, folder), name)
        rows: dict[str, object] = {"Classes": escaped(some(classes)), "Registered": escaped(uri)}
        run.describe([f"{escaped(model)}, with its support inside.", facts(rows)])
    return uri

"""From what the user typed to a place on storage."""

import os

from fsl.errors import UsageError
from fsl.home import home
from fsl.reports import TrainReport, TuneReport
from fsl.storage import Location, locate, locate_output


def find_storage(uri: str | None) -> Location:
    return locate_output(uri or os.environ.get("FSL_STORAGE") or home())


def model_name(model: object) -> str:
    """A MODEL, from what a program may hold instead."""
    if isinstance(model, TrainReport | TuneReport):
        return model.model if isinstance(model, TrainReport) else model.best.model
    if not isinstance(model, str | os.PathLike):
        raise UsageError(
            f"A model is a name, a path or a training's report, and not a {type(model).__name__}. "
            "Put a network of your own into a file fsl_module.py, and name it fsl_module:Class."
        )
    return os.fsdecode(model)


def find_model(model: str, storage: Location) -> Location:
    """A model folder, a run's name, an MLflow URI, `timm/NAME` or `fsl_module:Class`."""
    from fsl.models.backbones.pretrained import is_timm
    from fsl.models.pretrained import pretrained_model
    from fsl.models.saving import CARD
    from fsl.models.users import is_users_name
    from fsl.stages.runs import Run

    if model.startswith(("runs:/", "models:/")):
        from fsl.tracking.store import Store

        return Store().fetch_model(model)
    if (locate(model) / CARD).read_if_present():
        return locate(model)
    if is_timm(model) or is_users_name(model):
        return pretrained_model(model, locate(home()))
    run = Run.find(storage, model)
    if run is None:
        raise UsageError(
            f"{model} is not a folder with a {CARD}, a run in {storage}, an MLflow URI or "
            "timm/NAME. `fsl train` ends by printing its model's folder."
        )
    if not (run.model / CARD).read_if_present():
        raise UsageError(f"The run {model} has not finished. Give its command again to resume it.")
    return run.model


def find_classifier(model: str, storage: Location) -> Location:
    """The same, but of a run it is the last stage that has a classifier of the base classes."""
    from fsl.models.saving import CARD, read_card
    from fsl.stages.runs import Run

    folder, run = find_model(model, storage), Run.find(storage, model)
    if run and folder == run.model and (result := run.result()):
        for stage in reversed(result.stages.values()):
            output = storage / stage.output
            if (output / CARD).read_if_present() and read_card(output).model.classifies:
                return output
    return folder


def find_data(fingerprint: str) -> list[Location]:
    """Where MLflow's runs found the data set that they trained on."""
    from fsl.tracking.store import Store

    return Store().places_of_data(fingerprint)

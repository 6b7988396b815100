"""`fsl predict`, `check`, `embed` and `export`."""

import io
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

from fsl.api.finding import find_model, find_storage, model_name
from fsl.api.notebook import PROGRESS
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.reports import CheckReport, EmbedReport, ExportReport, Report
from fsl.storage import locate_new, locate_output

if TYPE_CHECKING:
    from fsl.data.sources.memory import Labelled
    from fsl.predicting.predictor import Predictor

Source = str | os.PathLike[str]


def load(
    model: Source,
    support: Source | Iterable[Source] = (),
    *,
    head: str | None = None,
    precision: Literal["auto", "bfloat16", "float32"] = "auto",
    skip_bad: bool = False,
    cache: bool = True,
    storage: str | None = None,
    listener: Listener = PROGRESS,
) -> "Predictor":
    """A classifier for the classes in `support`: class folders, saved supports, or a Dataset."""
    listener.activity("loading the model")
    from fsl.predicting.predictor import Predictor

    folder = find_model(model_name(model), find_storage(storage))
    predictor = Predictor(folder, head, precision, skip_bad, cache, listener)
    if _is_labelled(support):
        return predictor.add_labelled(support)
    return predictor.add_support(*_listed(support))


def _is_labelled(support: Any) -> "TypeGuard[Labelled]":
    """And no list of paths."""
    is_indexed = hasattr(support, "__getitem__") and len(support) > 0
    return is_indexed and not isinstance(support[0], str | os.PathLike)


def check(
    models: Source | Iterable[Source],
    support: Source | Iterable[Source],
    *,
    sheet: str | None = None,
    listener: Listener = PROGRESS,
    **options: Any,
) -> list[CheckReport]:
    """How good a support is under each model, the best first. It takes the options of `load`.

    `sheet` is a new PNG file, for the best model's suspects.
    """
    from fsl.predicting.checking import check_support

    file, found = locate_new(sheet) if sheet else None, []
    names = [model_name(each) for each in _listed(models)]
    sources: Any = support if _is_labelled(support) else _listed(support)
    # A misspelt name should not wait for the models before it.
    for name in names[1:]:
        find_model(name, find_storage(options.get("storage")))
    for name in names:
        predictor = load(name, sources, listener=listener, **options)
        report = check_support(predictor, name, is_timed=len(names) > 1)
        files = {
            source.name
            for source in predictor.sources.values()
            if isinstance(source.source, os.PathLike)
        }
        found.append((report, predictor.preprocessing, files))
    found.sort(key=lambda each: (-(each[0].accuracy or 0), -(each[0].images_per_second or 0)))
    best, preprocessing, files = found[0]
    if file and (suspects := [each for each in best.suspects if each.image in files]):
        from fsl.tracking.figures import draw_suspects

        file.write(draw_suspects(suspects, preprocessing))
    elif file:
        listener.note("No image file is a suspect, so there is no sheet.")
    return [report for report, _, _ in found]


def embed(
    model: Source, images: Source | Iterable[Source], out: Source, **options: Any
) -> EmbedReport:
    """Write NumPy's .npz of `embeddings` and `images`, or its .npy of the first."""
    import numpy as np

    if not (out := os.fspath(out)).endswith((".npz", ".npy")):
        raise UsageError(f"{out} must end in .npz, or in .npy for the embeddings without names.")
    file, stream = locate_new(out), io.BytesIO()
    names, vectors = load(model, **options).embed(_listed(images))
    if out.endswith(".npy"):
        np.save(stream, vectors.numpy())
    else:
        np.savez(stream, embeddings=vectors.numpy(), images=np.array(names, str), format_version=2)
    file.write(stream.getvalue())
    return EmbedReport(file=str(file), images=names, dimensions=vectors.shape[1])


def export(
    model: Source,
    support: Source | Iterable[Source],
    out: str | None = None,
    *,
    format: Literal["onnx", "mlflow"] | None = None,
    register: str | None = None,
    listener: Listener = PROGRESS,
    **options: Any,
) -> ExportReport:
    """A model with its support inside: an ONNX file, or an MLflow model's folder or version."""
    is_onnx = (format or ("mlflow" if register else "onnx")) == "onnx"
    if is_onnx and register:
        raise UsageError("--register is for --format mlflow.")
    if not (out or register):
        raise UsageError("Give --out, or --register NAME for an MLflow model.")
    place, registered = (locate_new if is_onnx else locate_output)(out) if out else None, None
    if place and not is_onnx and (place.sizes() or os.path.isfile(place.uri)):
        raise UsageError(f"{place} exists, and nothing is overwritten. Choose another name.")
    predictor = load(model, support, listener=listener, **options)
    head = predictor.head
    listener.activity("exporting")
    if is_onnx:
        predictor.export(str(place))
    else:
        from fsl.tracking.serving import export_mlflow

        registered = export_mlflow(predictor, model_name(model), place, register)
    return ExportReport(
        file=str(place) if place else None,
        registered=registered,
        classes=predictor.classes,
        image_size=predictor.model.dimensions.image_size,
        head=head,
    )


def _listed(sources: Source | Iterable[Source]) -> list[Source]:
    return [sources] if isinstance(sources, str | os.PathLike | Report) else list(sources)

"""The commands for a user's own classes: `check`, `predict`, `embed` and `export`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fsl.cli.options import HEADS_HELP, MODEL_HELP, Json, Model, SkipBad, Storage
from fsl.errors import UsageError

app = typer.Typer()

Support = Annotated[
    list[str],
    Option(metavar="DIR_OR_FILE", help="A folder per class, or a saved support. May be repeated."),
]
Head = Annotated[
    str | None,
    Option(metavar="NAME", help=f"{HEADS_HELP} Default: the support decides."),
]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    Option(help="auto: bfloat16 where it is native and cannot change a label."),
]
Cache = Annotated[bool, Option(help="Keep embeddings in FSL_HOME, for the next command.")]


@app.command()
def check(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=MODEL_HELP)],
    support: Support,
    head: Head = None,
    sheet: Annotated[str | None, Option(metavar="FILE.png", help="Draw the suspects.")] = None,
    precision: Precision = "auto",
    skip_bad: SkipBad = False,
    cache: Cache = True,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Say how good a support is: the accuracy to expect, its weak classes and doubtful labels."""
    from fsl import api
    from fsl.cli.summaries import of_checks
    from fsl.cli.terminal import show, terminal

    with terminal() as listener:
        reports = api.check(
            models,
            support,
            sheet=sheet,
            head=head,
            precision=precision,
            skip_bad=skip_bad,
            cache=cache,
            storage=storage,
            listener=listener,
        )
    show(json.dumps([each.model_dump() for each in reports]) if as_json else of_checks(reports))


@app.command()
def predict(
    model: Model,
    support: Support,
    images: Annotated[list[str] | None, Argument(metavar="IMAGE_OR_DIR...")] = None,
    head: Head = None,
    top: Annotated[int, Option(min=1, metavar="K", help="Give the K likeliest classes.")] = 1,
    min_familiarity: Annotated[
        float,
        Option(min=0, max=1, metavar="F", help="Turn strangers away, and this share of members."),
    ] = 0.0,
    min_probability: Annotated[
        float, Option(min=0, max=1, metavar="P", help="Below this, answer 'none of these'.")
    ] = 0.0,
    sort_into: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Copy each image into its class's folder."),
    ] = None,
    save_support: Annotated[
        str | None, Option(metavar="FILE", help="Save the embedded support, to give it again.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="FILE.png", help="Draw a contact sheet.")] = None,
    precision: Precision = "auto",
    skip_bad: SkipBad = False,
    cache: Cache = True,
    storage: Storage = None,
    as_json: Json = False,
    as_table: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
) -> None:
    """Name the class of each image, from a few examples of each class."""
    from fsl import api
    from fsl.cli.summaries import of_predictions, predictions_as_csv
    from fsl.cli.terminal import show, terminal
    from fsl.predicting import sorting
    from fsl.predicting.reading import find_images
    from fsl.storage import locate, locate_new

    if not (images or save_support):
        raise UsageError("Give images to classify, or --save-support FILE.")
    if as_json and as_table:
        raise UsageError("Give --json or --csv, and not both.")
    if sort_into:
        sorting.check_apart(sort_into := sort_into.expanduser(), support)
    picture, notes = locate_new(sheet) if sheet else None, list[str]()
    if save_support and picture == locate(save_support):
        raise UsageError("Give --sheet and --save-support different files.")
    found, predictions = find_images(images or [], notes), []
    if sort_into:
        found = sorting.not_yet_sorted(sort_into, found, notes)
    with terminal() as listener:
        listener.note_all(notes)
        predictor = api.load(
            model,
            support,
            head=head,
            precision=precision,
            skip_bad=skip_bad,
            cache=cache,
            storage=storage,
            listener=listener,
        )
        if save_support:
            predictor.save_support(save_support)
            listener.note(f"Saved the support of {len(predictor.classes)} classes.")
        if found:
            predictions = predictor.predict_named(found, min_probability, min_familiarity, top)
        if sort_into:
            sorting.sort_into(sort_into, predictions, listener)
    if as_json:
        show(json.dumps([prediction.model_dump() for prediction in predictions]))
    elif as_table:
        show(predictions_as_csv(predictions))
    elif predictions:
        show(of_predictions(predictions))
    if picture and predictions:
        from fsl.tracking.figures import draw_predictions

        picture.write(draw_predictions(predictions, predictor.preprocessing))


@app.command()
def embed(
    model: Model,
    images: Annotated[list[str], Argument(metavar="IMAGE_OR_DIR...")],
    out: Annotated[str, Option(metavar="FILE.npz", help="Or FILE.npy, without the names.")],
    precision: Precision = "auto",
    skip_bad: SkipBad = False,
    cache: Cache = True,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write each image's embedding to a NumPy file."""
    from fsl import api
    from fsl.cli.terminal import show, terminal

    with terminal() as listener:
        report = api.embed(
            model,
            images,
            out,
            precision=precision,
            skip_bad=skip_bad,
            cache=cache,
            storage=storage,
            listener=listener,
        )
    summary = f"Wrote {report.file}: {len(report.images):,} × {report.dimensions:,} numbers."
    show(json.dumps(report.model_dump()) if as_json else summary)


@app.command()
def export(
    model: Model,
    support: Support,
    out: Annotated[
        str | None, Option(metavar="PATH", help="A new ONNX file, or an MLflow model's folder.")
    ] = None,
    kind: Annotated[
        Literal["onnx", "mlflow"] | None,
        Option("--format", help="Default: onnx, or mlflow with --register."),
    ] = None,
    register: Annotated[
        str | None, Option(metavar="NAME", help="Add a version to this model in MLflow's registry.")
    ] = None,
    head: Head = None,
    skip_bad: SkipBad = False,
    cache: Cache = True,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Write a model with its support inside, as one ONNX file or as an MLflow model."""
    from fsl import api
    from fsl.cli.summaries import of_export
    from fsl.cli.terminal import show, terminal

    with terminal() as listener:
        report = api.export(
            model,
            support,
            out,
            format=kind,
            register=register,
            head=head,
            skip_bad=skip_bad,
            cache=cache,
            storage=storage,
            listener=listener,
        )
    show(json.dumps(report.model_dump()) if as_json else of_export(report))

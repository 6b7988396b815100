"""The `fsl` command. Imports are inside the commands, so that --help answers at once."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fsl.cli import predicting, runs
from fsl.cli.options import HEADS_HELP, Json, Model, SkipBad, Storage
from fsl.errors import FslError, UsageError, is_disk_full
from fsl.threads import THREAD_ENVIRONMENT

app = typer.Typer(
    help="Train few-shot image classifiers, on a Ray cluster or on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_WORKERS_HELP = "Default: as many GPUs as should finish first, else 1. 0 runs without Ray."
Name = Annotated[str | None, Option(help="Default: from the recipe, settings and data.")]
Budget = Annotated[float, Option(help="Multiplies the length of every training stage.")]
Fresh = Annotated[bool, Option("--fresh", help="Start anew, and reuse nothing.")]
_DATA_HELP = "Packed shards, on disk or s3://, or a folder of images, packed on first use."


@app.command()
def pack(
    source: Annotated[str, Argument(help="Class folders, split folders, or a published layout.")],
    dest: Annotated[str, Argument(help="A new or empty folder, or an s3:// URI.")],
    splits: Annotated[
        str | None, Option(metavar="DIR", help="Has train.txt, val.txt and test.txt of classes.")
    ] = None,
    crop: Annotated[bool, Option("--crop", help="Crop CUB's images to their boxes.")] = False,
    class_depth: Annotated[
        int | None,
        Option(metavar="N", help="The first N folders name a class, or with -N the last."),
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of a table that has the labels.")
    ] = None,
    size: Annotated[int, Option(min=8, metavar="PX", help="The longest shorter side.")] = 256,
    shard_images: Annotated[int, Option(min=1, help="Images in a shard.")] = 1024,
    skip_bad: SkipBad = False,
    as_json: Json = False,
) -> None:
    """Pack images into webdataset shards."""
    from fsl import api
    from fsl.cli.summaries import of_pack
    from fsl.cli.terminal import show, terminal

    with terminal() as listener:
        report = api.pack(
            source,
            dest,
            splits=splits,
            crop=crop,
            class_depth=class_depth,
            label_column=label_column,
            size=size,
            shard_images=shard_images,
            skip_bad=skip_bad,
            listener=listener,
        )
    show(json.dumps(report.model_dump()) if as_json else of_pack(report))


def _training_command(command: Literal["train", "tune"]) -> Callable[..., None]:
    """The two take the same options."""
    metavar, source, workers_help = {
        "train": ("RECIPE", "A name from `fsl recipes`", _WORKERS_HELP),
        "tune": (
            "SEARCH",
            "glyphs, forget-update or csei",
            "For each trial. Default: 1. 0 runs without Ray.",
        ),
    }[command]

    def run(
        name_or_file: Annotated[str, Argument(metavar=metavar, help=f"{source}, or a YAML file.")],
        overrides: Annotated[
            list[str] | None,
            Argument(metavar="[KEY=VALUE]...", help="Such as shot=5 episodic.lr=0.01."),
        ] = None,
        data: Annotated[str | None, Option(metavar="URI", help=_DATA_HELP)] = None,
        eval_data: Annotated[
            str | None, Option(metavar="URI", help="Validate and test on this data set instead.")
        ] = None,
        storage: Storage = None,
        workers: Annotated[int | None, Option(min=0, help=workers_help)] = None,
        name: Name = None,
        budget: Budget = 1.0,
        fresh: Fresh = False,
        no_test: Annotated[
            bool, Option("--no-test", help="Leave the test split unopened.")
        ] = False,
        dry_run: Annotated[
            bool,
            Option(
                "--dry-run",
                help="Only show the stages, and the time and memory to expect.",
                hidden=command == "tune",
            ),
        ] = False,
        as_json: Json = False,
    ) -> None:
        from fsl import api
        from fsl.cli import summaries
        from fsl.cli.terminal import show, terminal
        from fsl.config.files import parse_overrides

        if dry_run and command == "tune":
            raise UsageError("--dry-run is for `fsl train`. Try it on the search's recipe.")
        function = "dry_run" if dry_run else command
        with terminal() as listener:
            report = getattr(api, function)(
                name_or_file,
                data=data,
                eval_data=eval_data,
                storage=storage,
                workers=workers,
                name=name,
                budget=budget,
                fresh=fresh,
                test=not no_test,
                overrides=parse_overrides(overrides or []),
                listener=listener,
            )
        summary = getattr(summaries, f"of_{function}")
        show(json.dumps(report.model_dump()) if as_json else summary(report))

    return run


app.command("train", help="Train a recipe and score it. The same command again resumes it.")(
    _training_command("train")
)
app.command("tune", help="Search a recipe's settings. The same command again resumes it.")(
    _training_command("tune")
)


@app.command()
def evaluate(
    model: Model,
    data: Annotated[str, Option(metavar="URI", help=_DATA_HELP)],
    split: Annotated[str, Option(help="train, val, test or all.")] = "test",
    way: Annotated[str | None, Option(metavar="N|all", help="Default: the model's.")] = None,
    shot: Annotated[int | None, Option(min=1, help="Default: the model's.")] = None,
    queries: Annotated[int, Option(min=1, help="For each class of an episode.")] = 15,
    episodes: Annotated[
        int | None, Option(min=2, help="Default: 2,000, or 50 with --way all.")
    ] = None,
    head: Annotated[
        str | None,
        Option(metavar="NAME", help=f"{HEADS_HELP} Default: own; for timm/, whitened."),
    ] = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Compare with this model, on the same episodes.")
    ] = None,
    mirror: Annotated[
        bool | None, Option(help="Also see each image mirrored. Default: each model's own setting.")
    ] = None,
    rows: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write a row for each query.")
    ] = None,
    include_trained: Annotated[
        bool, Option("--include-trained", help="Also score what the model was trained on.")
    ] = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Score a model on seeded episodes."""
    from fsl import api
    from fsl.cli.summaries import of_evaluate
    from fsl.cli.terminal import show, terminal

    with terminal() as listener:
        report = api.evaluate(
            model,
            data=data,
            split=split,
            way=way,
            shot=shot,
            queries=queries,
            episodes=episodes,
            head=head,
            against=against,
            mirror=mirror,
            rows=rows,
            include_trained=include_trained,
            storage=storage,
            listener=listener,
        )
    show(json.dumps(report.model_dump()) if as_json else of_evaluate(report))


@app.command()
def erase(
    model: Model,
    data: Annotated[str, Option(metavar="URI", help=_DATA_HELP)],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as erase.threshold=0.7 inpainter.width=16."),
    ] = None,
    k: Annotated[int | None, Option(min=1, help="Copies of each image. Default: 8.")] = None,
    inpainter: Annotated[
        str | None,
        Option(metavar="NAME", help="telea (the default), zero, edge-connect, or an ONNX file."),
    ] = None,
    storage: Storage = None,
    workers: Annotated[int | None, Option(min=0, help=_WORKERS_HELP)] = None,
    name: Name = None,
    budget: Budget = 1.0,
    fresh: Fresh = False,
    as_json: Json = False,
) -> None:
    """Erase and inpaint the places in the training images where a classifier looks."""
    from fsl import api
    from fsl.cli.summaries import of_erase
    from fsl.cli.terminal import show, terminal
    from fsl.config.files import parse_overrides

    with terminal() as listener:
        report = api.erase(
            model,
            data=data,
            k=k,
            inpainter=inpainter,
            storage=storage,
            workers=workers,
            name=name,
            budget=budget,
            fresh=fresh,
            overrides=parse_overrides(overrides or []),
            listener=listener,
        )
    show(json.dumps(report.model_dump()) if as_json else of_erase(report))


app.add_typer(predicting.app)
app.add_typer(runs.app, name="runs")


@app.command()
def recipes(
    name: Annotated[str | None, Argument(help="Print this one, with every default.")] = None,
    as_json: Json = False,
) -> None:
    """List the recipes, or print one."""
    import yaml

    from fsl.cli.terminal import show
    from fsl.config.files import read_recipe, shipped

    if name:
        from fsl.config.overrides import resolve

        fields = resolve(name, {}).recipe.model_dump(mode="json")
        show(json.dumps(fields) if as_json else yaml.safe_dump(fields, sort_keys=False).rstrip())
        return
    listing = [{"name": each, "summary": read_recipe(each)["summary"]} for each in shipped()]
    lines = (f"{row['name']:<20}{row['summary']}" for row in listing)
    show(json.dumps(listing) if as_json else "\n".join(lines))


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow on the store that the other commands use."""
    from fsl.cli.terminal import say
    from fsl.tracking.markdown import TRAINING_VIEW
    from fsl.tracking.store import Store

    store = Store()
    address = store.public_uri if store.is_server else f"http://127.0.0.1:{port}"
    say(f"Your runs are at {address.rstrip('/')}/#/experiments/{store.runs}/runs{TRAINING_VIEW}")
    if not store.is_server:
        store.serve(port)


def main(arguments: list[str] | None = None) -> None:
    os.environ.update(THREAD_ENVIRONMENT | os.environ)
    # `ray job stop` and schedulers send SIGTERM. It ends a run as Ctrl-C does.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    # As stderr does, for a name that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(arguments, prog_name="fsl")
    except Exception as error:
        from fsl.cli.terminal import say

        if is_disk_full(error):
            where = getattr(error, "filename", None) or "FSL_HOME, the storage or TMPDIR"
            say(f"Error: No space is left on the disk of {where}.")
            say("Make room. The same command then goes on from what was saved.")
        elif isinstance(error, FslError | OSError):
            say(f"Error: {error}")
        else:
            raise
        sys.exit(
            error.exit_status if isinstance(error, FslError) and not is_disk_full(error) else 1
        )

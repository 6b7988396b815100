"""`fsl runs`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fsl.cli.options import Json, Storage

if TYPE_CHECKING:
    from fsl.reports import Deletion

app = typer.Typer(help="List, compare and clean the runs in a storage.")


@app.callback(invoke_without_command=True)
def _list_by_default(
    context: typer.Context, storage: Storage = None, as_json: Json = False
) -> None:
    if context.invoked_subcommand is None:
        list_runs(storage, as_json)
    else:
        # Given before the subcommand, they are meant for it.
        context.default_map = {context.invoked_subcommand: {"storage": storage, "as_json": as_json}}


@app.command("list")
def list_runs(storage: Storage = None, as_json: Json = False) -> None:
    """The runs, with their status, scores and size."""
    from fsl import api
    from fsl.cli.summaries import of_runs
    from fsl.cli.terminal import show

    runs = api.runs.list_runs(storage=storage)
    show(json.dumps([run.model_dump() for run in runs]) if as_json else of_runs(runs))


@app.command()
def compare(
    names: Annotated[list[str], Argument(metavar="NAME...")],
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """The runs' scores side by side, with the settings in which they differ."""
    from fsl import api
    from fsl.cli.summaries import of_comparison
    from fsl.cli.terminal import show

    runs = api.runs.compare(names, storage=storage)
    show(json.dumps([run.model_dump() for run in runs]) if as_json else of_comparison(runs))


@app.command()
def clean(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Runs to delete as well.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    storage: Storage = None,
    as_json: Json = False,
) -> None:
    """Delete what no run needs any more. It shows what that is, and asks."""
    from fsl import api
    from fsl.cli.summaries import of_deletions
    from fsl.cli.terminal import say, show

    def confirm(deletions: list["Deletion"]) -> bool:
        say(of_deletions(deletions))
        try:
            return yes or typer.confirm("Delete these for good?", err=True)
        except typer.Abort:
            say("\nWithout an answer, give --yes.")
            return False

    deleted = api.runs.clean(names or [], confirm=confirm, storage=storage)
    summary = (
        f"Deleted {len(deleted)} folder(s). MLflow keeps its runs."
        if deleted
        else "Deleted nothing."
    )
    show(json.dumps([each.model_dump() for each in deleted]) if as_json else summary)

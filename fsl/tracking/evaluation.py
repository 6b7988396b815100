"""An evaluation's MLflow run."""

from mlflow.entities import LoggedModelInput

from fsl.reports import EvaluateReport
from fsl.storage import Location
from fsl.tracking.logger import RunLogger
from fsl.tracking.markdown import escaped, facts, link
from fsl.tracking.store import Store


def log_evaluation(
    store: Store,
    run: RunLogger,
    report: EvaluateReport,
    data: str,
    models: list[tuple[str, Location | None]],
) -> None:
    """`models` has the one that was scored and any rival, each with the name that it was given."""
    split, gain, shown = report.split, report.difference, []
    run.log_scores({split: report, f"{split}_against": report.against, f"{split}_gain": gain})
    run.log_scores({f"{split}_unbalanced": report.unbalanced})
    run.log_table("classes", [dict(c) | {"accuracy": round(c.accuracy, 4)} for c in report.classes])
    run.log_table("confusions", [dict(pair) for pair in report.confusions])
    run.log_json(
        "result.json", report.model_dump(exclude={"classes", "confusions", "tracking_uri"})
    )
    for name, folder in models:
        if trainer := folder and store.find_trainer(folder):
            model = LoggedModelInput(trainer.data.tags["fsl.model_id"])
            store.client.log_inputs(run.id, models=[model])
        shown.append(link(name, store.runs, trainer.info.run_id) if trainer else escaped(name))
    task = f"{report.episodes:,} {report.way}-way {report.shot}-shot episodes"
    rows = {
        "Accuracy": f"{report}{'' if report.checked else ', unchecked for trained classes'}",
        "Head": report.head + ", which is transductive" * report.transductive,
        "With unbalanced queries": report.unbalanced,
        "Against": report.against and f"{shown[-1]}, with {report.against}",
        "Paired difference": gain and gain.as_gain(),
        "Hardest": escaped(", ".join(f"{c.name} ({c.accuracy:.0%})" for c in report.classes[:3])),
        "Files": link("classes, confusions and activation maps", store.runs, run.id, "artifacts"),
    }
    run.describe([f"{shown[0]} on {task}, from {escaped(split)} of {escaped(data)}.", facts(rows)])

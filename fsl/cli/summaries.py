"""A command's result, in a few lines."""

from datetime import timedelta

from fsl.reports import (
    ComparedRun,
    Deletion,
    DryRunReport,
    EraseReport,
    EvaluateReport,
    PackReport,
    Prediction,
    RunSummary,
    Score,
    TrainReport,
    TuneReport,
    Variance,
    shown,
)


def of_pack(report: PackReport) -> str:
    lines = [
        f"{name:<6}{split.classes:>6} classes{split.images:>9,} images{split.shards:>5} shards"
        f"  such as {', '.join(split.examples)}"
        for name, split in report.splits.items()
    ]
    return "\n".join([*lines, f"Packed into {report.dest}, fingerprint {report.fingerprint[:12]}."])


def of_train(report: TrainReport) -> str:
    score, split = (report.test, "Test") if report.test else (report.validation, "Validation")
    rows = {split: _accuracy(score, report)}
    if report.baseline and report.gain:
        rows["Baseline"] = (
            f"{report.baseline} for cosine prototypes on its backbone; gain {report.gain.as_gain()}"
        )
    rows["Speed"] = (
        f"{report.images_per_second:,.0f} images/s in the last stage; "
        f"{report.cpu_seconds / 60:.1f} CPU minutes in all stages"
    )
    rows["Model"] = report.model
    return _table(rows | _run(report))


def of_dry_run(report: DryRunReport) -> str:
    rows = [
        [stage.name, f"{stage.steps:,}", "reused" if stage.reused else _duration(stage.seconds)]
        for stage in report.stages
    ]
    facts = {
        "Time": f"about {_duration(report.seconds)} in all, with --workers {report.workers}",
        "Memory": f"about {report.memory_gb:.1f} GB for each worker",
        "Run": f"{report.name}. Nothing was trained or recorded",
    }
    return "\n".join([_aligned([["stage", "steps", "time"], *rows]), "", _table(facts)])


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def of_runs(runs: list[RunSummary]) -> str:
    rows = [[run.name, run.recipe, *_facts(run).values(), _size(run.bytes)] for run in runs]
    return _aligned([["name", "recipe", *_facts(runs[0]), "size"], *rows]) if runs else "No runs."


def of_comparison(runs: list[ComparedRun]) -> str:
    columns = [
        {"": run.name, "recipe": run.recipe, "data": run.fingerprint[:12]}
        | _facts(run)
        | {key: shown(value) for key, value in run.settings.items()}
        for run in runs
    ]
    table = _aligned([[key, *(column[key] for column in columns)] for key in columns[0]])
    if len({(run.fingerprint, run.task) for run in runs if run.task}) > 1:
        return f"{table}\n\nTheir data or tasks differ, so their scores cannot be compared."
    return f"{table}\n\nFor a paired difference: fsl evaluate NAME --against OTHER --data URI"


def _facts(run: RunSummary) -> dict[str, str]:
    facts = {"status": run.status, "task": run.task, "validation": run.validation, "test": run.test}
    return {key: str(value or "") for key, value in facts.items()}


def of_deletions(deletions: list[Deletion]) -> str:
    rows = [[_size(each.bytes), each.what, each.folder] for each in deletions]
    total = _size(sum(each.bytes for each in deletions))
    return _aligned([["size", "what", "folder"], *rows, [total, "in all", ""]])


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def of_tune(report: TuneReport) -> str:
    best, trials = report.best, report.trials
    rows = [
        ["trial", *best.params, "length", "validation", "rescored", "test", "published", "state"]
    ]
    for trial in trials:
        scores = (str(score or "") for score in (trial.validation, trial.rescored, trial.test))
        values = map(shown, trial.params.values())
        rest = f"{trial.published}%" if trial.published else "", trial.state
        rows.append(
            [
                f"{trial.number}{' (recipe)' * trial.is_recipe}",
                *values,
                f"{trial.length:.0%}",
                *scores,
                *rest,
            ]
        )
    facts = {"Best": f"trial {best.number}, on data {report.fingerprint[:12]}"}
    if score := best.test or best.rescored or best.validation:
        split = "Test" if best.test else "Validation"
        facts[split] = f"{score} ({score.episodes:,} episodes)"
    if best.is_recipe:
        facts["Gain"] = "none: no trial beat the recipe's own values"
    elif report.gain:
        episodes = "on test" if best.test else "on the episodes that chose it"
        facts["Gain"] = f"over the recipe, paired {episodes}: {report.gain.as_gain()}"
    facts |= {"Model": best.model, "Recipe": best.recipe}
    return "\n".join([_aligned(rows), "", _table(facts | _run(report))])


def of_predictions(predictions: list[Prediction]) -> str:
    rows = [[p.image, p.label or "(none of these)", f"{p.probability:.1%}"] for p in predictions]
    # A line break in a name would pass for another row.
    return _aligned(
        [["image", "label", "probability"], *([c.replace("\n", "\\n") for c in r] for r in rows)]
    )


def _aligned(rows: list[list[str]]) -> str:
    """Without the columns that have only their heading."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in zip(*columns, strict=True))
    return "\n".join(line.rstrip() for line in lines)


def of_erase(report: EraseReport) -> str:
    copies = (
        f"{report.k} of each of {report.images:,} images, with holes of {report.hole_share:.0%}"
    )
    return _table({"Copies": copies, "Shards": report.shards} | _run(report))


def _run(report: TrainReport | TuneReport | EraseReport) -> dict[str, str]:
    return {"Run": f"{report.name} ({report.run_id}). See it with: fsl ui"}


def of_evaluate(report: EvaluateReport) -> str:
    rows = {report.split.title(): _accuracy(report, report)}
    if report.against and report.difference:
        rows["Against"] = f"{report.against}; paired difference {report.difference.as_gain()}"
    rows["Variance"] = _variance(report.variance)
    if report.against_variance:
        rows["Variance"] += f"; against {_variance(report.against_variance)}"
    hardest = (f"{row.name} ({row.accuracy:.0%})" for row in report.classes[:3])
    rows["Hardest"] = ", ".join(hardest)
    if pairs := report.confusions[:3]:
        rows["Confused"] = ", ".join(f"{pair.truth} as {pair.prediction}" for pair in pairs)
    return _table(rows)


def _variance(variance: Variance) -> str:
    return f"{variance.intra_class:.3f} intra-class, {variance.inter_class:.3f} inter-class"


def _accuracy(score: Score, report: TrainReport | EvaluateReport) -> str:
    task = f"{report.way}-way {report.shot}-shot" + (
        ", with mirror images" if report.mirror else ""
    )
    text = f"{score} ({task}, {score.episodes:,} episodes, data {report.fingerprint[:12]})"
    return (
        text if report.checked else f"{text}, unchecked: it may have been trained on these classes"
    )


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<11}{text}" for name, text in rows.items())

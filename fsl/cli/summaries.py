"""A command's result, in a few lines."""

from datetime import timedelta

from fsl.errors import some
from fsl.reports import (
    NONE_OF_THESE,
    Candidate,
    CheckedClass,
    CheckReport,
    ComparedRun,
    Deletion,
    DryRunReport,
    EraseReport,
    EvaluateReport,
    ExportReport,
    PackReport,
    Prediction,
    RunSummary,
    Score,
    TrainReport,
    TuneReport,
    Variance,
    as_csv,
    shown,
)

_UNFAMILIAR, _MOST_FINDINGS = 0.05, 10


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
    if report.untrained and (gain := report.gain_over_untrained):
        verdict = "beat it" if gain.accuracy > gain.ci95 else "did not beat it"
        rows["Untrained"] = (
            f"{report.untrained} for its backbone as published, under a fitted head. "
            f"Training {verdict}: {gain.as_gain()}"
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
    best = report.best
    rows = [list(best.row()), *(list(trial.row().values()) for trial in report.trials)]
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
    def cells(each: Prediction) -> list[str]:
        familiarity, others = each.familiarity, each.top[bool(each.label) :]
        mark = "  unfamiliar" * (familiarity is not None and familiarity < _UNFAMILIAR)
        return [
            each.image,
            each.label or NONE_OF_THESE,
            f"{each.probability:.1%}" if each.label else "",
            "" if familiarity is None else f"{familiarity:.0%}{mark}",
            ", ".join(f"{other.label} ({other.probability:.1%})" for other in others),
        ]

    return _aligned(
        [["image", "label", "probability", "familiarity", "then"], *map(cells, predictions)]
    )


def predictions_as_csv(predictions: list[Prediction]) -> str:
    columns = [name for name in Prediction.model_fields if name != "top"]
    ranks = range(2, 1 + max((len(each.top) for each in predictions), default=0))
    rows = (
        [
            *(getattr(each, name) for name in columns),
            *(value for other in each.top[1:] for _, value in other),
        ]
        for each in predictions
    )
    heading = columns + [f"{name}_{rank}" for rank in ranks for name in Candidate.model_fields]
    return as_csv([heading, *rows]).rstrip("\n")


def of_checks(reports: list[CheckReport]) -> str:
    """A ranking of several, and then the findings of the best."""
    best = reports[0]
    facts = {"Support": f"{best.examples:,} examples of {len(best.classes):,} classes"}
    if best.copies:
        facts["Copies"] = f"these count for nothing: {some(best.copies)}"
    facts["Accuracy"] = "cannot tell from one example a class. Add a second, or better five"
    if best.accuracy is not None:
        facts["Accuracy"] = f"{_expected(best)} on held-out examples, with the head {best.head}"
        if alone := sum(each.accuracy is None for each in best.classes):
            facts["Accuracy"] += f". That leaves out {alone:,} class(es) of one example"
    if needy := [each for each in best.classes if each.needs_more]:
        facts["Need more"] = some([_class_and_size(each) for each in needy], _MOST_FINDINGS)
    if pairs := [f"{p.truth} as {p.prediction} ({p.queries})" for p in best.confusions]:
        facts["Confused"] = ", ".join(pairs[:3])
    parts = [_table({key: _one_line(text) for key, text in facts.items()})]
    if suspects := best.suspects[:_MOST_FINDINGS]:
        rows = [[s.image, s.label, f"{s.suggested} ({s.probability:.0%})"] for s in suspects]
        heading = f"suspect ({len(suspects)} of {len(best.suspects):,})"
        parts.append(_aligned([[heading, "is in", "looks like"], *rows]))
    if len(reports) > 1:
        rows = [[r.model, r.head, _expected(r), f"{r.images_per_second:,.0f}"] for r in reports]
        parts.insert(0, _aligned([["model", "head", "accuracy", "images/s"], *rows]))
    return "\n\n".join(parts)


def _expected(report: CheckReport) -> str:
    if report.accuracy is None or report.ci95 is None:
        return ""
    low, high = max(0, report.accuracy - report.ci95), min(1, report.accuracy + report.ci95)
    return f"{report.accuracy:.1%} ({low:.0%} to {high:.0%})"


def _class_and_size(each: CheckedClass) -> str:
    right = "" if each.accuracy is None else f", {each.accuracy:.0%} right"
    return f"{each.name} (has {each.examples}{right})"


def of_export(report: ExportReport) -> str:
    done = [f"Wrote {report.file}"] * bool(report.file)
    done += [f"Registered {report.registered}"] * bool(report.registered)
    facts = f"{len(report.classes)} classes, the head {report.head}, {report.image_size} px"
    return f"{'. '.join(done)}: {facts}."


def _one_line(text: str) -> str:
    """A line break in a name would pass for another row."""
    return text.replace("\n", "\\n")


def _aligned(rows: list[list[str]]) -> str:
    """Without the columns that have only their heading."""
    rows = [[*map(_one_line, row)] for row in rows]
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
    if report.unbalanced:
        rows["Unbalanced"] = f"{report.unbalanced}, where the classes are not equally common"
        rows["Head"] = f"{report.head}, which reads all of an episode's queries together"
    elif report.head != "own":
        rows["Head"] = f"{report.head}, fitted to each episode's support"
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

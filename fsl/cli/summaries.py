"""A command's result, in a few lines."""

from fsl.reports import EvaluateReport, PackReport, Score, TrainReport


def of_pack(report: PackReport) -> str:
    lines = [
        f"{name:<6}{split.classes:>6} classes{split.images:>9,} images{split.shards:>5} shards"
        for name, split in report.splits.items()
    ]
    return "\n".join([*lines, f"Packed into {report.dest}, fingerprint {report.fingerprint[:12]}."])


def of_train(report: TrainReport) -> str:
    score, split = (report.test, "Test") if report.test else (report.validation, "Validation")
    rows = {split: _accuracy(score, report.way, report.shot, report.fingerprint)}
    if report.baseline and report.gain:
        rows["Baseline"] = (
            f"{report.baseline} for cosine prototypes before the last stage; "
            f"gain {_difference(report.gain)}"
        )
    rows["Speed"] = (
        f"{report.images_per_second:,.0f} images/s in the last stage; "
        f"{report.cpu_seconds / 60:.1f} CPU minutes in all stages"
    )
    rows["Model"] = report.model
    rows["Run"] = f"{report.name} ({report.run_id}). See it with: fsl ui"
    return _table(rows)


def of_evaluate(report: EvaluateReport) -> str:
    rows = {report.split.title(): _accuracy(report, report.way, report.shot, report.fingerprint)}
    if report.against and report.difference:
        rows["Against"] = f"{report.against}; paired difference {_difference(report.difference)}"
    return _table(rows)


def _accuracy(score: Score, way: int, shot: int, fingerprint: str) -> str:
    return f"{score} ({way}-way {shot}-shot, {score.episodes:,} episodes, data {fingerprint[:12]})"


def _difference(score: Score) -> str:
    return f"{100 * score.accuracy:+.2f} ± {100 * score.ci95:.2f} points"


def _table(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<11}{text}" for name, text in rows.items())

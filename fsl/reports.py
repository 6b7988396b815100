"""What the commands return, and print with --json."""

import csv
import html
import io
import json
import math
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from fsl.records import Settings

NONE_OF_THESE = "(none of these)"

_ONLY_FOR_PROGRAMS = {"run_id", "tracking_uri", "output", "variance", "against_variance"}
_PAIRED, _ROWS_IN_A_NOTEBOOK = {"gain", "difference", "gain_over_untrained"}, 10


def shown(value: Any) -> str:
    """A parameter's value, briefly."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe before it."""

    def guarded(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(guarded, row) for row in rows)
    return text.getvalue()


class Report(Settings):
    def _repr_html_(self) -> str:
        """Jupyter calls it by this name."""
        return _as_html(self._cells())

    def _cells(self) -> dict[str, Any]:
        cells = {name: value for name, value in self if name not in _ONLY_FOR_PROGRAMS}
        for name in _PAIRED & cells.keys():
            cells[name] = cells[name] and cells[name].as_gain()
        return cells


def _as_html(value: Any) -> str:
    if isinstance(value, Settings) and not isinstance(value, Score):
        value = value._cells() if isinstance(value, Report) else dict(value)
    if isinstance(value, dict):
        cells = [(k, v) for k, v in value.items() if v is not None and v not in ([], {})]
        rows = (f"<tr><th>{html.escape(k)}</th><td>{_as_html(v)}</td></tr>" for k, v in cells)
        return f"<table>{''.join(rows)}</table>"
    if isinstance(value, list) and value and isinstance(value[0], Settings):
        names = [name for name, _ in value[0] if name not in _ONLY_FOR_PROGRAMS]
        lines = [
            names,
            *([getattr(each, n) for n in names] for each in value[:_ROWS_IN_A_NOTEBOOK]),
        ]
        rows = ("".join(f"<td>{_as_html(cell)}</td>" for cell in line) for line in lines)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    return html.escape(str(value or "") if isinstance(value, Score | None) else shown(value))


class Score(Settings):
    """A mean over episodes, and the half-width of its 95% interval."""

    accuracy: float
    ci95: float
    """It covers the draw of episodes and the sample of images."""
    episodes: int
    episode_ci95: float | None = None
    """Of the episodes alone, as papers give it. None in format 1, whose `ci95` was this."""

    @classmethod
    def mean(cls, by_seed: Sequence["Score"]) -> "Score":
        """Of models on the same episodes. With several, `ci95` covers the training seed too."""
        accuracies, of_seeds = [score.accuracy for score in by_seed], 0.0
        if (count := len(by_seed)) > 1:
            from scipy.special import stdtrit

            of_seeds = stdtrit(count - 1, 0.975) * stdev(accuracies) / math.sqrt(count)
        return cls(
            accuracy=fmean(accuracies),
            ci95=math.hypot(fmean(score.ci95 for score in by_seed), of_seeds),
            episodes=by_seed[0].episodes,
            episode_ci95=fmean(score.episode_ci95 or score.ci95 for score in by_seed),
        )

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} ± {self.ci95:.2%}"

    def as_points(self) -> str:
        """Of a paired difference."""
        return f"{100 * self.accuracy:+.2f} ± {100 * self.ci95:.2f}"

    def as_gain(self) -> str:
        text = f"{self.as_points()} points"
        return text if abs(self.accuracy) > self.ci95 else f"{text}, which is within noise"


class Variance(Settings):
    """Mean squared distances: of images from their class's mean, and of those means from theirs."""

    intra_class: float
    inter_class: float


class ClassAccuracy(Settings):
    name: str
    accuracy: float
    queries: int


class Confusion(Settings):
    truth: str
    prediction: str
    queries: int


class Candidate(Settings):
    label: str
    probability: float


class Prediction(Settings):
    image: str
    label: str | None
    """None if it is less probable or less familiar than was asked for."""
    probability: float
    """Of the likeliest class."""
    shortlist: int | None
    """If the head saw only the classes that are nearest by cosine, their number."""
    familiarity: float | None
    """The share of true members that look less familiar. None if each class has one example."""
    head: str
    top: list[Candidate]
    """The likeliest classes, in order."""


class CheckedClass(Settings):
    name: str
    examples: int
    accuracy: float | None
    """None if it has one example."""
    needs_more: bool


class Suspect(Settings):
    image: str
    label: str
    suggested: str
    probability: float
    """Of the suggested class."""


class CheckReport(Report):
    model: str
    head: str
    accuracy: float | None
    """On held-out examples, with every class counting the same. None if each has one."""
    ci95: float | None
    examples: int
    copies: list[str]
    """Further files that hold the photograph of an example, and count for nothing."""
    images_per_second: float | None
    """Of its embedding. Only several models are timed."""
    classes: list[CheckedClass]
    """The weakest first."""
    confusions: list[Confusion]
    suspects: list[Suspect]
    """The examples that the others put in another class, the most suspect first."""


class EmbedReport(Settings):
    file: str
    images: list[str]
    dimensions: int


class ExportReport(Settings):
    file: str | None
    registered: str | None
    """Its `models:/` URI."""
    classes: list[str]
    image_size: int
    head: str


class SplitReport(Settings):
    classes: int
    images: int
    shards: int
    examples: list[str]
    """The names of its first classes."""


class PackReport(Report):
    dest: str
    fingerprint: str
    splits: dict[str, SplitReport]
    left_out: dict[str, str]


class StageReport(Settings):
    output: str
    """The folder of its model, inpainter or copies."""
    validation: Score | None
    """None for a stage that trains no classifier."""
    measures: dict[str, float]
    images_per_second: float
    cpu_seconds: float
    hardware: str
    reused: bool


class TrainReport(Report):
    name: str
    run_id: str
    tracking_uri: str
    model: str
    fingerprint: str
    """Of the data that it was scored on."""
    way: int
    shot: int
    mirror: bool
    """Whether each image was also seen mirrored."""
    checked: bool
    """False if it started from a model that may have been trained on these classes."""
    validation: Score
    test: Score | None
    baseline: Score | None
    """Cosine prototypes on the model's own backbone, on the test episodes."""
    gain: Score | None
    """The paired difference from that baseline."""
    untrained: Score | None
    """The published weights that it started from, under a fitted head, on the same episodes."""
    gain_over_untrained: Score | None
    images_per_second: float
    """In the last stage."""
    cpu_seconds: float
    """Of all stages, reused ones included."""
    stages: dict[str, StageReport]


class EvaluateReport(Report, Score):
    run_id: str
    tracking_uri: str
    fingerprint: str
    split: str
    head: str
    transductive: bool
    """Whether the head reads all of an episode's queries together."""
    unbalanced: Score | None
    """If so, its score where the classes are not equally common among them."""
    way: int
    shot: int
    mirror: bool
    checked: bool
    """Whether it is known that the models were trained on none of these classes."""
    against: Score | None
    difference: Score | None
    """Paired: this model less the other, episode by episode."""
    variance: Variance
    against_variance: Variance | None
    classes: list[ClassAccuracy]
    """The hardest first."""
    confusions: list[Confusion]
    """The most frequent."""

    def _cells(self) -> dict[str, Any]:
        cells = {k: v for k, v in super()._cells().items() if not k.endswith("ci95")}
        return cells | {"accuracy": str(self)}

    def __str__(self) -> str:
        return super().__str__() + " (transductive)" * self.transductive


class EraseReport(Report):
    name: str
    run_id: str
    tracking_uri: str
    shards: str
    """The folder of the shards and their manifest."""
    images: int
    k: int
    """Copies of each image in the shards, which may be more than were asked for."""
    hole_share: float
    """Of an image's area, on average."""
    cpu_seconds: float
    stages: dict[str, StageReport]


class TrialReport(Settings):
    """Its scores are means over the search's seeds."""

    number: int
    run_id: str
    params: dict[str, Any]
    state: str
    length: float
    """The share of the full training at which it was last validated."""
    validation: Score | None
    rescored: Score | None
    """On fresh validation episodes. Only the leaders have it."""
    test: Score | None
    test_by_seed: list[float]
    baseline: Score | None
    """Cosine prototypes on its own backbone, on the test episodes."""
    gain: Score | None
    """The paired difference from that baseline."""
    against: int | None
    """In a table, the number of the first trial that met the same test episodes."""
    difference: Score | None
    """From that trial, paired by episode and by seed."""
    published: float | None
    """In per cent, if a table gives it."""
    error: str | None
    is_recipe: bool
    """Whether it is the recipe at its own values."""

    def row(self) -> dict[str, str]:
        """Its line in the terminal's tables and in the leaderboard."""
        scores = {"validation": self.validation, "rescored": self.rescored, "test": self.test}
        difference = self.difference and f"{self.difference.as_points()} from trial {self.against}"
        return {
            "trial": f"{self.number}{' (recipe)' * self.is_recipe}",
            **{key: shown(value) for key, value in self.params.items()},
            "length": f"{self.length:.0%}",
            **{name: str(score or "") for name, score in scores.items()},
            "over cosines": self.gain.as_points() if self.gain else "",
            "difference": difference or "",
            "published": f"{self.published}%" if self.published else "",
            "state": self.state,
        }


class BestReport(TrialReport):
    model: str
    """Of the first seed."""
    recipe: str
    """A file for `fsl train`."""


class TuneReport(Report):
    name: str
    run_id: str
    tracking_uri: str
    fingerprint: str
    trials: list[TrialReport]
    """The best first."""
    best: BestReport
    gain: Score | None
    """The winner less the recipe, paired: on test, or else on the fresh validation episodes."""


class PlannedStage(Settings):
    name: str
    steps: int
    reused: bool
    seconds: float


class DryRunReport(Report):
    name: str
    workers: int
    stages: list[PlannedStage]
    seconds: float
    """The whole command, by the clock."""
    memory_gb: float
    """Of one worker, at its peak."""


class RunSummary(Settings):
    name: str
    recipe: str
    status: str
    """MLflow's words for it."""
    run_id: str | None
    bytes: int
    """With the stages that it uses, which other runs may use too."""
    task: str | None
    fingerprint: str
    validation: Score | None
    test: Score | None


class ComparedRun(RunSummary):
    settings: dict[str, Any]
    """Those in which the runs differ."""


class Deletion(Settings):
    folder: str
    what: str
    bytes: int

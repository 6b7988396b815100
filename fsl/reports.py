"""What the commands return, and print with --json."""

from typing import Any

from fsl.records import Settings


class Score(Settings):
    """A mean over episodes, and the half-width of its 95% interval."""

    accuracy: float
    ci95: float
    episodes: int

    @classmethod
    def of(cls, per_episode: Any) -> "Score":
        """From a NumPy array of the episodes' accuracies."""
        count = len(per_episode)
        interval = 1.96 * per_episode.std(ddof=1) / count**0.5
        return cls(accuracy=per_episode.mean(), ci95=interval, episodes=count)

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} ± {self.ci95:.2%}"


class SplitReport(Settings):
    classes: int
    images: int
    shards: int


class PackReport(Settings):
    dest: str
    fingerprint: str
    splits: dict[str, SplitReport]
    left_out: dict[str, str]


class StageReport(Settings):
    validation: Score
    images_per_second: float
    cpu_seconds: float
    hardware: str
    reused: bool


class TrainReport(Settings):
    name: str
    run_id: str
    tracking_uri: str
    model: str
    fingerprint: str
    """Of the data that it was scored on."""
    way: int
    shot: int
    validation: Score
    test: Score | None
    baseline: Score | None
    """Cosine prototypes on the backbone that the last stage started from, on the test episodes."""
    gain: Score | None
    """The paired difference from that baseline."""
    images_per_second: float
    """In the last stage."""
    cpu_seconds: float
    """Of all stages, reused ones included."""
    stages: dict[str, StageReport]


class EvaluateReport(Score):
    run_id: str
    tracking_uri: str
    fingerprint: str
    split: str
    way: int
    shot: int
    against: Score | None
    difference: Score | None
    """Paired: this model less the other, episode by episode."""

"""A training's MLflow run, which the driver fills from the workers' events."""

from fsl.listener import Listener
from fsl.stages.spec import RunSpec
from fsl.tracking.event_logger import EventLogger, announce
from fsl.tracking.live import LiveLogger
from fsl.tracking.logger import RunLogger
from fsl.tracking.markdown import escaped, facts, link
from fsl.tracking.store import Store


class TrainingLogger(LiveLogger):
    def __init__(self, store: Store, spec: RunSpec, listener: Listener) -> None:
        super().__init__(store, spec.run, listener)
        self._spec, self._events = spec, EventLogger(store, spec.run)
        self._described: dict[str, str] = {}

    def log_start(self) -> None:
        spec, settings = self._spec, self._spec.recipe.model_dump(mode="json")
        # An earlier start's events are logged, but not shown again.
        self._events.read()
        self.run.log_params(settings)
        self.run.log_yaml("recipe.yaml", settings)
        log_inputs(self.run, spec)
        self._describe({})

    def catch_up(self) -> None:
        announce(self._events.read(), self.listener)
        self._events.log(self.run)
        if self._events.stage_lines != self._described:
            self._describe({})

    def abandon(self, error: BaseException) -> None:
        self._events.abandon(error)
        self._describe({"Stopped": escaped(error) or "by the user. The same command resumes"})

    def log_result(self) -> None:
        spec, run, result = self._spec, self.run, self._spec.result()
        last = result.stages[spec.recipe.last_stage.name]
        if last.validation:
            self.store.log_model(run, spec.run.model)
        run.log_scores({"val": last.validation, "test": result.test})
        if result.baseline and result.gain:
            baseline, gain = result.baseline.accuracy, result.gain.accuracy
            run.log({"test_baseline_accuracy": baseline, "test_gain_accuracy": gain})
        run.tag({"fsl.hardware": last.hardware})
        run.log_json(
            "result.json", result.model_dump(mode="json") | {"cpu_seconds": result.cpu_seconds}
        )
        rows: dict[str, object] = {
            "Test": result.test and f"{result.test} in {result.test.episodes:,} episodes",
            "Cosine prototypes on its backbone": result.baseline,
            "Paired gain over those": result.gain and result.gain.as_gain(),
            "Untrained, under a fitted head": result.untrained,
            "Validation": last.validation,
            "Cost": f"{result.cpu_seconds / 60:.1f} CPU minutes, reused stages included",
            "Files": link("the model and the pictures", run.experiment, run.id, "artifacts"),
        }
        self._describe(rows)

    def _describe(self, result: dict[str, object]) -> None:
        stages = dict(self._events.stage_lines)
        self.run.describe(
            [headline(self._spec, self._spec.run.record.title), facts(result | stages)]
        )
        self._described = stages


def headline(spec: RunSpec, title: str) -> str:
    recipe, title = spec.recipe, title or spec.run.name
    data = " and ".join(dict.fromkeys(spec.sources.values()))
    task = f"{recipe.model.method} on {recipe.model.backbone}, {recipe.way}-way {recipe.shot}-shot"
    return f"**{escaped(title)}**: {escaped(task)}, with {escaped(data)}."


def log_inputs(run: RunLogger, spec: RunSpec) -> None:
    run.log_params({"fingerprint": spec.fingerprints})
    names = {key: spec.sources["data" if key == "train" else "eval_data"] for key in spec.splits}
    run.log_data(spec.splits, names)
    tags = {"workers": spec.world_size, "data": spec.splits["train"].root}
    run.tag({f"fsl.{k}": str(v) for k, v in (tags | {"code": spec.run.record.code[:12]}).items()})

"""What every worker runs: each stage unless it is finished, then the test."""

from dataclasses import dataclass, field

from fsl.data.manifest import Split
from fsl.evaluation.example import example_episode
from fsl.evaluation.scoring import evaluate
from fsl.hardware import Hardware
from fsl.models.methods import build
from fsl.models.methods.base import Method
from fsl.models.methods.classifier import Classifier
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import load_model, save_model
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.runs import Result, Run, StageRecord
from fsl.pipeline.stages import Workshop
from fsl.records import digest
from fsl.reports import Score
from fsl.storage import Location
from fsl.team import Team
from fsl.training.events import Activity, EventWriter, Example, StageFinished, StageStarted


@dataclass(frozen=True)
class Job:
    run: Run
    recipe: Recipe
    splits: dict[str, Split]
    """Without a test split, nothing is scored on test."""
    starts: dict[str, Location] = field(default_factory=dict)
    """The user's models that stages start from, by the names that the recipe gives them."""

    def is_finished(self) -> bool:
        result = self.run.result()
        return result is not None and (result.test is not None or "test" not in self.splits)


def work(job: Job, threads: int | None = None) -> Result:
    run, recipe, team = job.run, job.recipe, Team.current()
    hardware = Hardware.detect(recipe.precision, threads)
    events = EventWriter(run.events if team.leads else None)
    shop = Workshop(recipe, job.splits["train"], job.splits["val"], hardware, team, events)

    models, records = dict(job.starts), {}
    start = None
    for name in recipe.stages:
        origin = recipe.start_of(name)
        start = models[origin] if origin else None
        records[name] = _stage(run, shop, name, start)
        models[name] = run.storage / records[name].output
    model = load_model(models[recipe.last_stage])
    result = Result(
        stages=records, reused=[name for name in records if _is_reused(run, records[name])]
    )
    team.from_leader(lambda: _publish(run, shop, model))

    if "test" in job.splits:
        events.send(Activity(text="scoring on test"))
        protocol = recipe.protocol(recipe.test.episodes)
        ours = evaluate(model, job.splits["test"], protocol, hardware, team)
        scores = {"test": Score.of(ours)}
        if start:
            plain = _cosine_prototypes(load_model(start), model)
            theirs = evaluate(plain, job.splits["test"], protocol, hardware, team)
            scores |= {"baseline": Score.of(theirs), "gain": Score.of(ours - theirs)}
        result = result.model_copy(update=scores)
    team.from_leader(lambda: result.store(run.result_file))
    return result


def _stage(run: Run, shop: Workshop, name: str, start: Location | None) -> StageRecord:
    inputs = shop.inputs(name, start)
    key = digest(inputs, run.record.code)[:20]
    own, shared = run.folder / f"stages/{name}.json", run.storage / f"stages/{key}/stage.json"
    checkpoint = run.folder / f"checkpoints/{name}.safetensors"

    def finished() -> StageRecord | None:
        return StageRecord.load(own) or (None if run.record.fresh else StageRecord.load(shared))

    # The leader looks, because another run might commit the stage between two workers' looks.
    record = shop.team.from_leader(finished)
    if record is None:
        output = f"stages/{key}/{run.record.attempt}"
        settings = {part: value for part, value in inputs.items() if part != "shards"}
        started = StageStarted(stage=name, output=output, settings=settings)
        shop.events.send(started, Activity(text=f"{name}: loading images"))
        model = shop.starting_model(name, start)
        progress = shop.run(name, model, checkpoint)
        record = StageRecord(
            output=output,
            validation=progress.best,
            images_per_second=progress.step
            * shop.plan(name).images_per_step
            / progress.step_seconds,
            cpu_seconds=progress.cpu_seconds,
            hardware=f"{shop.team.size} × {shop.hardware.describe()}",
        )
        if shop.team.leads:
            _save(model, run.storage / output, shop.recipe)
            record.store(shared)
    # The others read the stage's model next, so they wait until it is there.
    shop.team.from_leader(lambda: record.store(own))
    if shop.team.leads:
        checkpoint.remove()
    summary = {
        "best_val_accuracy": record.validation.accuracy,
        "best_val_ci95": record.validation.ci95,
        "cpu_seconds": record.cpu_seconds,
    }
    reused = _is_reused(run, record)
    shop.events.send(
        StageFinished(stage=name, output=record.output, reused=reused, summary=summary)
    )
    return record


def _is_reused(run: Run, record: StageRecord) -> bool:
    return not record.output.endswith(run.record.attempt)


def _save(model: Method, folder: Location, recipe: Recipe) -> None:
    save_model(model, folder, recipe.shot, recipe.model_dump(mode="json"))


def _publish(run: Run, shop: Workshop, model: Method) -> None:
    recipe = shop.recipe
    _save(model, run.model, recipe)
    pixels = shop.load(shop.val.sample(1, recipe.way, recipe.shot))
    classes = example_episode(
        model, pixels, shop.val.classes, recipe.way, recipe.shot, shop.hardware
    )
    shop.events.send(Example(classes=classes))


def _cosine_prototypes(start: Method, beside: Method) -> Method:
    """On the backbone of `start`, reading its maps as they were trained to be read."""
    is_cosine = isinstance(start, ProtoNet) and start.settings.distance == "cosine"
    if is_cosine or isinstance(start, Classifier):
        start.dimensions = beside.dimensions
        return start
    settings = ProtoNetSettings(backbone=start.settings.backbone, width=start.settings.width)
    plain = build(settings, beside.dimensions)
    plain.backbone = start.backbone
    return plain

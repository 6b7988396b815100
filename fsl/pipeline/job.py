"""What every worker runs: each stage unless it is finished, then the test."""

from dataclasses import dataclass, field

from fsl.data.leaks import TrainedOn
from fsl.data.manifest import MANIFEST, Split
from fsl.erasing import edge_connect
from fsl.evaluation.example import example_episode
from fsl.evaluation.scoring import evaluate
from fsl.hardware import Hardware, gpu_problem
from fsl.models.methods import build
from fsl.models.methods.base import Method
from fsl.models.methods.can import Can
from fsl.models.methods.classifier import Classifier
from fsl.models.methods.dense import Dense
from fsl.models.methods.emd import Emd
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import FILES, is_intact, load_model
from fsl.pipeline.erase_stages import ErasedSet, Erasing, InpainterTraining
from fsl.pipeline.kept import Pools
from fsl.pipeline.model_stage import ModelTraining, save_trained
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.reuse import is_reused, is_whole, reuse_or_make
from fsl.pipeline.runs import Result, Run, StageRecord
from fsl.pipeline.stage_settings import EDGE_CONNECT, EraseStage, InpainterStage
from fsl.pipeline.workshop import Workshop
from fsl.records import digest
from fsl.reports import Score
from fsl.storage import Location
from fsl.team import Team
from fsl.training.events import Activity, EventWriter, Example


@dataclass(frozen=True)
class Job:
    run: Run
    recipe: Recipe
    splits: dict[str, Split]
    """Without a test split, nothing is scored on test."""
    starts: dict[str, Location] = field(default_factory=dict)
    """The user's models and inpainters, by the names that the recipe gives them."""
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    rescore: bool = False
    """Also score the model on episodes of the validation classes that no choice has seen."""
    illustrate: bool = True

    def is_finished(self) -> bool:
        result = self.run.result()
        if result is None:
            return False
        if self.recipe.last_stage in self.recipe.model_stages:
            if not is_intact(self.run.model):
                return False
        elif not is_whole(self.run.storage, result.stages[self.recipe.last_stage]):
            return False
        return bool(
            (result.test or "test" not in self.splits) and (result.rescored or not self.rescore)
        )

    def landmarks(self) -> list[Location]:
        """A file in each place that a worker must reach."""
        manifests = (split.root / MANIFEST for split in self.splits.values())
        return [self.run.record_file, *dict.fromkeys(manifests)]


def work(
    job: Job, threads: int | None = None, pools: Pools | None = None, has_gpu: bool = False
) -> Result:
    """`has_gpu` says that the worker was given one."""
    run, recipe, team = job.run, job.recipe, Team.current()
    hardware = Hardware.detect(recipe.precision, threads, has_gpu)
    events = EventWriter(run.events if team.leads else None)
    train, val = job.splits["train"], job.splits["val"]
    shop = Workshop(recipe, train, val, hardware, team, events, pools or Pools(), job.trained_on)
    if problem := gpu_problem():
        events.note(f"Training on the CPU. {problem}")

    records, outputs = _run_stages(job, shop)
    reused = [name for name, record in records.items() if is_reused(run, record)]
    scores = {}
    if recipe.last_stage in recipe.model_stages:
        model = load_model(outputs[recipe.last_stage])
        team.from_leader(lambda: _publish(job, shop, model))
        if job.rescore:
            fresh = recipe.protocol(recipe.test.episodes).model_copy(update={"seed": 1})
            scores["rescored"] = evaluate(model, val, fresh, hardware, team).score()
        if "test" in job.splits:
            start = outputs.get(recipe.start_of(recipe.last_stage) or "")
            scores |= _test(shop, job.splits["test"], model, start)
    result = Result(stages=records, reused=reused, **scores)
    team.from_leader(lambda: result.store(run.result_file))
    return result


def _run_stages(job: Job, shop: Workshop) -> tuple[dict[str, StageRecord], dict[str, Location]]:
    """Each stage's record, and the folders of all that a stage can start from."""
    run, recipe = job.run, job.recipe
    records, outputs, erased = {}, dict(job.starts), None
    for name, stage in recipe.stages.items():
        start = outputs.get(recipe.start_of(name) or "")
        if isinstance(stage, EraseStage):
            assert start
            source = stage.onnx_file
            if stage.inpainter == EDGE_CONNECT:
                source = recipe.last_before(name, InpainterStage)
            erasing = Erasing(shop, name, stage, start, outputs[source] if source else None)
            inputs = erasing.inputs()
            record = reuse_or_make(run, shop, name, inputs, erasing.make, (MANIFEST,), stage.k)
            erased = ErasedSet(run.storage / record.output, digest(inputs))
        elif isinstance(stage, InpainterStage):
            assert start
            fitting = InpainterTraining(shop, name, stage, start)
            files = edge_connect.WEIGHTS, edge_connect.CARD
            record = reuse_or_make(run, shop, name, fitting.inputs(), fitting.make, files)
        else:
            training = ModelTraining(shop, name, start, erased)
            record = reuse_or_make(run, shop, name, training.inputs(), training.make, FILES)
        records[name], outputs[name] = record, run.storage / record.output
    return records, outputs


def _test(shop: Workshop, split: Split, model: Method, start: Location | None) -> dict[str, Score]:
    shop.events.send(Activity(text="scoring on test"))
    protocol = shop.recipe.protocol(shop.recipe.test.episodes)
    ours = evaluate(model, split, protocol, shop.hardware, shop.team)
    if start is None:
        return {"test": ours.score()}
    plain = _cosine_prototypes(load_model(start), model)
    plain.set_mirror(model.settings.mirror)
    theirs = evaluate(plain, split, protocol, shop.hardware, shop.team)
    return {"test": ours.score(), "baseline": theirs.score(), "gain": ours.gain_over(theirs)}


def _publish(job: Job, shop: Workshop, model: Method) -> None:
    recipe = shop.recipe
    save_trained(model, job.run.model, shop)
    if not job.illustrate:
        return
    pixels = shop.load(shop.val.sample(1, recipe.way, recipe.shot))
    classes = example_episode(
        model, pixels, shop.val.classes, recipe.way, recipe.shot, shop.hardware
    )
    shop.events.send(Example(classes=classes))


def _cosine_prototypes(start: Method, beside: Method) -> Method:
    """On the backbone of `start`, reading its maps as they were trained to be read."""
    is_cosine = isinstance(start, ProtoNet) and start.is_cosine and not start.modulation
    if is_cosine or isinstance(start, Classifier):
        start.dimensions = beside.dimensions
        return start
    settings = ProtoNetSettings(
        backbone=start.settings.backbone,
        width=start.settings.width,
        features="pooled" if isinstance(start, Can | Dense | Emd) else "flattened",
    )
    plain = build(settings, beside.dimensions)
    plain.backbone = start.backbone
    return plain

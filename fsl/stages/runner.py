"""What every rank runs: each stage unless the cache has it, and then the scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fsl.data.pool import load_pool
from fsl.distributed import ProcessGroup
from fsl.errors import TrainingError, first_line
from fsl.evaluation.baseline import best_baseline
from fsl.evaluation.example import example_episode
from fsl.evaluation.fitted import FittedHead
from fsl.evaluation.scoring import evaluate, evaluate_both
from fsl.hardware import Hardware, gpu_problem
from fsl.models.methods.base import Method
from fsl.models.saving import load_model
from fsl.stages.base import Inputs, Outcome, Stage
from fsl.stages.cache import CacheEntry
from fsl.stages.model_stage import save_trained
from fsl.stages.runs import Result, StageRecord
from fsl.stages.spec import RunSpec
from fsl.stages.worker import Pools, Worker
from fsl.training.events import Activity, EventWriter, Example, StageFinished, StageStarted

# Enough to rank models that all meet the same ones.
_RESCORING_EPISODES = 600


def start_worker(
    spec: RunSpec,
    *,
    threads: int | None = None,
    has_gpu: bool = False,
    pools: Pools | None = None,
    on_validation: Callable[[dict[str, Any]], None] = lambda _: None,
) -> Worker:
    """`has_gpu` says that this process was given one."""
    group, hardware = (
        ProcessGroup.current(),
        Hardware.detect(spec.recipe.precision, threads, has_gpu),
    )
    events = EventWriter(spec.run.events if group.is_rank_zero else None)
    if problem := gpu_problem():
        events.note(f"Training on the CPU. {problem}")
    return Worker(
        spec.recipe,
        spec.splits["train"],
        spec.validation_split,
        hardware,
        group,
        events,
        pools or Pools(),
        spec.trained_on,
        on_validation,
    )


def run_stages(spec: RunSpec, worker: Worker | None = None) -> Result:
    worker, run = worker or start_worker(spec), spec.run
    records, outputs = {}, {name: each.location for name, each in spec.imports.items()}
    for stage in spec.stages:
        inputs = {role: outputs[name] for role, name in stage.needs(spec.recipe).items()}
        with _naming_lack_of_memory(stage.name):
            records[stage.name] = _run_stage(spec, worker, stage, inputs)
        outputs[stage.name] = run.storage / records[stage.name].output
    scores = {}
    if (last := spec.stages[-1]).makes_model and not spec.stage_count:
        model = load_model(outputs[last.name])
        worker.group.on_rank_zero(lambda: _publish(spec, worker, model))
        scores = _score(spec, worker, model)
    reused = [name for name, record in records.items() if run.record.attempt not in record.output]
    earlier = worker.group.on_rank_zero(run.result)
    rescored = {"rescored": earlier.rescored} if earlier else {}
    result = Result(stages=records, reused=reused, **rescored | scores)
    worker.group.on_rank_zero(lambda: result.store(run.result_file))
    return result


def _run_stage(spec: RunSpec, worker: Worker, stage: Stage, inputs: Inputs) -> StageRecord:
    run, group, name = spec.run, worker.group, stage.name
    entry = CacheEntry(run, stage, spec.stage_keys[name])
    checkpoint = run.folder / f"checkpoints/{name}.safetensors"
    # Only rank 0 looks, because another run might commit the stage between two ranks' looks.
    record = group.on_rank_zero(entry.find)
    if record is None:
        settings = stage.key_settings(spec.recipe, worker.train, worker.val)
        del settings["shards"]
        started = StageStarted(stage=name, output=entry.output, settings=settings)
        worker.events.send(started, Activity(text=f"{name}: loading images"))
        outcome = stage.run(worker, inputs, run.storage / entry.output, checkpoint)
        hardware = f"{group.world_size} × {worker.hardware.describe()}"
        fields = outcome._asdict() | {"measures": outcome.measures or {}}
        record = StageRecord(output=entry.output, hardware=hardware, **fields)
    # The others read the stage's output next, so they wait until it is there.
    group.on_rank_zero(lambda: entry.commit(record))
    if group.is_rank_zero:
        checkpoint.remove()
    summary = record.measures | {"cpu_seconds": record.cpu_seconds}
    if best := record.validation:
        summary |= {"best_val_accuracy": best.accuracy, "best_val_ci95": best.ci95}
    finished = StageFinished(
        stage=name,
        output=record.output,
        reused=run.record.attempt not in record.output,
        summary=summary,
        text=stage.describe(Outcome(*(getattr(record, field) for field in Outcome._fields))),
        files=stage.artifacts,
    )
    worker.events.send(finished)
    return record


def _publish(spec: RunSpec, worker: Worker, model: Method) -> None:
    recipe, hardware = spec.recipe, worker.hardware
    save_trained(model, spec.run.model, worker)
    if spec.illustrate:
        split = worker.val.sample(1, recipe.way, recipe.shot)
        pixels = load_pool(split, recipe.image_size, hardware)
        classes = example_episode(model, pixels, split.classes, recipe.way, recipe.shot, hardware)
        worker.events.send(Example(classes=classes))


def _score(spec: RunSpec, worker: Worker, model: Method) -> dict[str, Any]:
    recipe, where = spec.recipe, (worker.hardware, worker.group)
    protocol, scores = recipe.protocol(recipe.test.episodes), dict[str, Any]()
    if split := spec.splits.get("test"):
        worker.events.send(Activity(text="scoring on test"))
        plain = best_baseline(
            model, worker.val, recipe.protocol(recipe.validation.episodes), *where
        )
        ours, theirs = evaluate_both(model, plain, split, protocol, *where)
        scores = {"test": ours.score(), "baseline": theirs.score(), "gain": ours.gain_over(theirs)}
        scores["baseline_reading"] = str(plain.reading)
        for start in spec.untrained_starts()[:1]:
            worker.events.send(Activity(text="scoring the untrained backbone"))
            theirs = evaluate(FittedHead(load_model(start), "whitened"), split, protocol, *where)
            scores |= {"untrained": theirs.score(), "gain_over_untrained": ours.gain_over(theirs)}
    elif spec.rescore:
        split, protocol = (
            spec.splits["val"],
            recipe.protocol(min(protocol.episodes, _RESCORING_EPISODES)),
        )
        protocol = protocol.model_copy(update={"seed": 1})
        ours = evaluate(model, split, protocol, *where)
        scores = {"rescored": ours.score()}
    if split and spec.against:
        is_itself = spec.against == spec.run.model
        rival = ours if is_itself else evaluate(load_model(spec.against), split, protocol, *where)
        scores["difference"] = ours.gain_over(rival)
    return scores


@contextmanager
def _naming_lack_of_memory(stage: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises a plain RuntimeError.
        is_torchs = isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)
        if not (is_torchs or isinstance(error, MemoryError)):
            raise
        raise TrainingError(
            f"Stage {stage} ran out of memory: {first_line(error) or 'MemoryError'}. "
            f"Lower {stage}.batch, image_size or pool_gb."
        ) from None

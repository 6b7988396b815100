"""The time and memory that a run will take, from a miniature of it in a temporary storage."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from fsl.data.manifest import Split
from fsl.data.pool import Pool, load_pool
from fsl.data.shards import read_shard, write_shard
from fsl.evaluation.baseline import CHOOSING_IMAGES, WHOLE_MAPS, CosinePrototypes
from fsl.evaluation.scoring import answer, embed_for_both
from fsl.models.saving import load_model
from fsl.reports import DryRunReport, PlannedStage
from fsl.stages.base import Stage
from fsl.stages.cache import CacheEntry
from fsl.stages.runner import start_worker
from fsl.stages.runs import Run
from fsl.stages.spec import RunSpec
from fsl.stages.training import TrainingStage
from fsl.stages.worker import Worker
from fsl.storage import Location, locate
from fsl.training.events import EventReader, Metrics

# Start-up is mostly imports, so it is counted in imports of torch on this machine: the command's
# own, with MLflow and the figures, and what Ray's processes add.
_OWN_START_UP, _RAY_START_UP = 4, 4.5
_SECONDS_OF_STEPS, _FEWEST_STEPS, _MOST_STEPS = 3.0, 3, 400
_TIMED_EPISODES = 20


def estimate(spec: RunSpec, threads: int | None) -> DryRunReport:
    """It times one worker's share of each step, and leaves out the exchange of gradients."""
    recipe, splits, is_finished = spec.recipe, spec.splits, spec.is_finished()
    train, val, size = splits["train"], spec.validation_split, max(1, spec.world_size)
    stages, scoring, features = [], 0.0, 0
    with TemporaryDirectory() as folder:
        small = _miniature(spec, locate(folder))
        worker = start_worker(small, threads=threads)
        outputs = {name: each.location for name, each in spec.imports.items()}
        first = train.only(train.shards[:1])
        decoding = _timed(lambda: load_pool(first, recipe.image_size, worker.hardware))
        decoding /= first.images
        for stage in spec.stages:
            found = CacheEntry(spec.run, stage, spec.stage_keys[stage.name]).find()
            load, seconds = stage.workload(recipe, train, val), 0.0
            output = spec.run.storage / found.output if found else small.run.storage / stage.name
            if not found:
                inputs = {role: outputs[name] for role, name in stage.needs(recipe).items()}
                rate = _images_per_second(stage, size, worker, inputs, output, small.run)
                seconds = load.images / rate / size if rate else 0.0
            if stage.makes_model and not (found and stage is not spec.stages[-1]):
                rates = _scoring_rates(output, worker)
                seconds += load.embedded * rates.seconds_per_image
                seconds += load.episodes * rates.seconds_per_episode / size
                features = max(features, rates.bytes_per_image * val.images)
            outputs[stage.name] = output
            own = {"steps": load.steps, "reused": bool(found), "seconds": 0 if found else seconds}
            stages.append(PlannedStage(name=stage.name, **own))
        if (test := splits.get("test")) and not is_finished:
            # The baseline is chosen on validation images.
            images = test.images + min(val.images, CHOOSING_IMAGES)
            scoring = images * (rates.seconds_per_image + decoding)
            scoring += recipe.test.episodes * rates.seconds_per_episode / size
            features = max(features, (rates.bytes_per_image + rates.baseline_bytes) * test.images)
    trains = not all(stage.reused for stage in stages)
    seconds = _timed(lambda: subprocess.run([sys.executable, "-c", "import torch"], check=True))
    seconds *= _OWN_START_UP + _RAY_START_UP * (spec.world_size > 0 and not is_finished)
    seconds += scoring + sum(stage.seconds for stage in stages)
    seconds += trains * (train.images + val.images) * decoding
    pixels = 3 * recipe.image_size**2
    pools = min(recipe.pool_gb * 1e9, train.images * pixels) + val.images * pixels
    return DryRunReport(
        name=spec.run.name,
        workers=spec.world_size,
        stages=stages,
        seconds=seconds,
        memory_gb=(worker.hardware.peak_bytes() + pools + features) / 1e9,
    )


def _miniature(spec: RunSpec, storage: Location) -> RunSpec:
    """With only the images that one step and one validation episode need."""
    recipe = spec.recipe
    shapes = [s.batch_plan(recipe).shape for s in spec.stages if isinstance(s, TrainingStage)]
    way = max(recipe.way, *(shape.way for shape in shapes))
    images = max(recipe.shot + recipe.queries, *(shape.shot + shape.queries for shape in shapes))

    def few(split: Split, way: int) -> Split:
        part = split.sample(1, way, min(images, int(sorted(split.class_sizes())[-way:][0])) - 1)
        labels, counts, samples = set(part.class_sizes().argsort()[-way:]), Counter[int](), []
        for sample in (sample for shard in part.shards for sample in read_shard(part, shard)):
            counts[sample.label] += 1
            samples += [sample] * (sample.label in labels and counts[sample.label] <= images)
        shard = write_shard(storage, f"{split.name}-00000.tar", samples)
        return replace(split, root=storage, shards=[shard], contents_sha256=None)

    splits = {"train": few(spec.splits["train"], way), "val": few(spec.splits["val"], recipe.way)}
    validation = recipe.validation.model_copy(update={"episodes": 2})
    small = recipe.model_copy(update={"validation": validation})
    return replace(spec, run=replace(spec.run, storage=storage), recipe=small, splits=splits)


def _images_per_second(
    stage: Stage, size: int, worker: Worker, inputs: dict[str, Location], output: Location, run: Run
) -> float:
    if not isinstance(stage, TrainingStage):
        return stage.run(worker, inputs, output, output / "checkpoint").images_per_second
    steps, reader = _FEWEST_STEPS, EventReader(run.events)
    while True:
        list(reader.new_events())
        # A short schedule at the full rate may diverge, and the rate takes no time.
        brief = stage.replace(
            steps=steps, batch=stage.batch // size, validations=1, lr=stage.lr / 100
        )
        brief.run(worker, inputs, output, run.folder / f"checkpoints/{stage.name}-{steps}")
        points = [event for event in reader.new_events() if isinstance(event, Metrics)]
        if not points:
            return 0.0
        rate = median(point.values["images_per_second"] for point in points[1:])
        step_seconds = brief.batch_plan(worker.recipe).images_per_step / rate
        enough = min(_MOST_STEPS, int(_SECONDS_OF_STEPS / step_seconds))
        if steps > _FEWEST_STEPS or enough < 2 * steps:
            return rate
        steps = enough


class _Scoring(NamedTuple):
    seconds_per_image: float
    seconds_per_episode: float
    bytes_per_image: int
    baseline_bytes: int


def _scoring_rates(model_folder: Location, worker: Worker) -> _Scoring:
    """The baseline is taken to read whole maps, which is the most that it can hold."""
    model, hardware, recipe = load_model(model_folder), worker.hardware, worker.recipe

    def embed() -> list[Pool]:
        return embed_for_both(model, CosinePrototypes(model, WHOLE_MAPS), worker.val, hardware)

    pools = embed()
    decoding = _timed(lambda: load_pool(worker.val, recipe.image_size, hardware))
    embedding = max(0, _timed(embed) - decoding)
    protocol = recipe.protocol(_TIMED_EPISODES)
    answering = _timed(lambda: answer(model, pools[0], protocol, hardware, worker.group))
    sizes = (pool.items[0].nbytes for pool in pools)
    return _Scoring(embedding / worker.val.images, answering / _TIMED_EPISODES, *sizes)


def _timed(act: Callable[[], object]) -> float:
    started = time.perf_counter()
    act()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started

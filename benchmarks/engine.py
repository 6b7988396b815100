"""Train a recipe without Ray or MLflow, and score it at one shot and at five. It resumes.

python -m benchmarks.engine DATA STORAGE RESULT.json RECIPE [KEY=VALUE ...]

The run has the result's name, by which later ones in that storage may start from it.
"""

import argparse
from pathlib import Path

from benchmarks.common import record
from fsl.config.files import parse_overrides
from fsl.config.overrides import resolve
from fsl.data.manifest import Dataset
from fsl.evaluation.baseline import WHOLE_MAPS, CosinePrototypes, best_baseline
from fsl.evaluation.scoring import answer, embed_for_both
from fsl.listener import LOG
from fsl.models.saving import load_model
from fsl.stages.planning import RunOptions, plan
from fsl.stages.runner import run_stages, start_worker
from fsl.stages.runs import Run
from fsl.storage import locate
from fsl.training.events import EventReader, Metrics, Note

SHOTS = (1, 5)


def scores(spec, worker, model, val, split):
    """By shot: the model, cosine prototypes on its backbone, and the paired difference."""
    recipe, where = spec.recipe, (worker.hardware, worker.group)
    whole_maps, found = CosinePrototypes(model, WHOLE_MAPS), {}
    features, maps = embed_for_both(model, whole_maps, split, worker.hardware)
    for shot in SHOTS:
        protocol = recipe.protocol(recipe.test.episodes).model_copy(update={"shot": shot})
        plain = best_baseline(model, val, protocol, *where)
        ours = answer(model, features, protocol, *where)
        theirs = answer(plain, maps.transformed(plain.project, worker.hardware), protocol, *where)
        three = {"model": ours.score(), "baseline": theirs.score(), "gain": ours.gain_over(theirs)}
        found[f"{shot}-shot"] = {key: score.model_dump() for key, score in three.items()}
    return found


def train(data, storage, file, recipe, assignments, budget, test, also_on):
    options = RunOptions(
        locate(storage),
        data,
        name=Path(file).stem,
        budget=budget,
        test=test,
        find_model=lambda name, storage: Run.find(storage, name).model,
    )
    spec = plan(resolve(recipe, parse_overrides(assignments)), options, LOG)
    with spec.run.held(spec.stage_keys):
        unscored = spec.with_recipe(spec.recipe, spec.run, test=False)
        result = run_stages(unscored, worker := start_worker(spec))
    events = list(EventReader(spec.run.events).new_events())
    curves = {}
    for event in events:
        if isinstance(event, Metrics) and "val_accuracy" in event.values:
            curves.setdefault(event.stage, {})[event.step] = round(event.values["val_accuracy"], 4)
    kept = {"validation", "measures", "images_per_second", "cpu_seconds", "hardware"}
    report = {
        "recipe": " ".join([recipe, *assignments]),
        "budget": budget,
        "fingerprint": spec.fingerprints["data"],
        "notes": [event.text for event in events if isinstance(event, Note)],
        "stages": {name: stage.model_dump(include=kept) for name, stage in result.stages.items()},
        "validation_by_step": curves,
    }
    if spec.stages[-1].makes_model:
        name = "test" if test else "val"
        model = load_model(spec.run.model)
        report[name] = scores(spec, worker, model, worker.val, spec.splits[name])
        if also_on:
            other = Dataset.open(locate(also_on))
            found = scores(spec, worker, model, other.split("val"), other.split(name))
            report[f"{name}_of_other_data"] = {"fingerprint": other.fingerprint} | found
    record(file, report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for argument in ("data", "storage", "file", "recipe"):
        parser.add_argument(argument)
    parser.add_argument("assignments", nargs="*")
    parser.add_argument("--budget", type=float, default=1.0)
    parser.add_argument("--test", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--also-on", help="Shards of other classes, to score the model on too.")
    train(**vars(parser.parse_args()))

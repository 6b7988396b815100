"""The functions that the command line, jobs and users call. Each imports only what it needs."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fsl.errors import UsageError
from fsl.home import home
from fsl.listener import Listener
from fsl.reports import EvaluateReport, PackReport, Score, SplitReport, StageReport, TrainReport
from fsl.storage import Location, locate

_LOG = Listener()


def pack(
    source: str | Path,
    dest: str | Path,
    *,
    size: int = 256,
    shard_images: int = 1024,
    skip_bad: bool = False,
    listener: Listener = _LOG,
) -> PackReport:
    """Turn class folders, or split folders of them, into webdataset shards and a manifest."""
    from fsl.data.pack import PackSettings
    from fsl.pipeline.datasets import pack_source

    settings = PackSettings(shorter_side=size, shard_images=shard_images, skip_bad=skip_bad)
    dataset = pack_source(Path(source).expanduser(), locate(dest), settings, listener)
    splits = [dataset.split(name) for name in dataset.manifest.splits]
    return PackReport(
        dest=str(dataset.root),
        fingerprint=dataset.fingerprint,
        splits={
            s.name: SplitReport(
                classes=int((s.class_sizes() > 0).sum()), images=s.images, shards=len(s.shards)
            )
            for s in splits
        },
        left_out=dataset.manifest.left_out,
    )


def train(
    recipe: str,
    *,
    data: str | None = None,
    eval_data: str | None = None,
    storage: str | None = None,
    workers: int | None = None,
    name: str | None = None,
    budget: float = 1.0,
    fresh: bool = False,
    test: bool = True,
    overrides: Mapping[str, Any] | None = None,
    listener: Listener = _LOG,
) -> TrainReport:
    """Run a recipe's stages, or resume them, and score the best validated model once on test."""
    listener.activity("starting")
    from fsl.pipeline.fitting import most_useful_workers
    from fsl.pipeline.job import work
    from fsl.pipeline.planning import plan
    from fsl.pipeline.resolving import resolve

    root = _storage(storage)
    checked = plan(
        resolve(recipe, overrides or {}),
        root,
        listener,
        data=data,
        eval_data=eval_data,
        budget=budget,
        test=test,
        find_model=lambda model: _find_model(model, root),
    )
    from fsl.tracking.store import Store
    from fsl.tracking.training import TrainingRecord

    if workers != 0:
        from fsl.cluster.runtime import find_cluster
        from fsl.cluster.train import train_on

    with nullcontext() if workers == 0 else find_cluster() as cluster:
        if cluster:
            workers = workers or cluster.default_workers(most_useful_workers(checked.recipe))
            cluster.check_room(workers)
        workers = workers or 0
        listener.activity("opening MLflow")
        store = Store()
        with checked.job(workers, name, fresh, listener) as job:
            record = TrainingRecord(store, job, listener)
            if job.is_finished() and record.entry.is_finished:
                listener.note(f"{job.run.name} has already finished. --fresh trains it anew.")
            else:
                with record.following(workers):
                    if job.is_finished():
                        listener.note(f"{job.run.name} has finished. Completing its MLflow run.")
                    elif cluster:
                        train_on(cluster, job, workers, listener)
                    else:
                        work(job)

    result = job.run.result()
    assert result
    last = result.stages[job.recipe.last_stage]
    return TrainReport(
        name=job.run.name,
        run_id=record.entry.id,
        tracking_uri=store.public_uri,
        model=str(job.run.model),
        fingerprint=checked.fingerprints["eval_data"],
        way=job.recipe.way,
        shot=job.recipe.shot,
        validation=last.validation,
        **{key: getattr(result, key) if test else None for key in ("test", "baseline", "gain")},
        images_per_second=last.images_per_second,
        cpu_seconds=result.cpu_seconds,
        stages={
            stage: StageReport(
                reused=stage in result.reused,
                **own.model_dump(exclude={"format_version", "output"}),
            )
            for stage, own in result.stages.items()
        },
    )


def evaluate(
    model: str,
    *,
    data: str,
    split: str = "test",
    way: int | None = None,
    shot: int | None = None,
    queries: int = 15,
    episodes: int = 2000,
    against: str | None = None,
    storage: str | None = None,
    listener: Listener = _LOG,
) -> EvaluateReport:
    """Score a model on seeded episodes, in this process. `against` meets the same episodes."""
    listener.activity("starting")
    from fsl.evaluation import scoring
    from fsl.hardware import Hardware
    from fsl.models.saving import load_model, read_card
    from fsl.pipeline.datasets import open_data
    from fsl.team import Team
    from fsl.tracking.entry import Entry
    from fsl.tracking.store import Store

    root = _storage(storage)
    folders = [_find_model(name, root) for name in (model, against) if name]
    card, models = read_card(folders[0]), [load_model(folder) for folder in folders]
    way, shot = way or card.dimensions.way, shot or card.shot
    protocol = scoring.Protocol(way=way, shot=shot, queries=queries, episodes=episodes)
    for each in models:
        each.check_way(way)
    dataset = open_data(data, root, listener)
    images = dataset.split(split)
    images.check_present()
    for note in images.check_episodes(way, shot):
        listener.note(note)

    store = Store()
    entry = Entry(store.client, store.client.create_run(store.runs, run_name=f"evaluate {model}"))
    with entry.running():
        settings = {"model": model, "against": against, "split": split, **protocol.model_dump()}
        entry.describe(settings | {"fingerprint": {"eval_data": dataset.fingerprint}})
        listener.activity(f"scoring on {split}")
        hardware = Hardware.detect(card.recipe.get("precision", "auto"))
        ours, *others = (scoring.evaluate(m, images, protocol, hardware, Team()) for m in models)
        score = Score.of(ours)
        theirs = Score.of(others[0]) if others else None
        difference = Score.of(ours - others[0]) if others else None
        entry.log_scores({split: score, f"{split}_against": theirs, f"{split}_gain": difference})
    return EvaluateReport(
        **score.model_dump(),
        run_id=entry.id,
        tracking_uri=store.public_uri,
        fingerprint=dataset.fingerprint,
        split=split,
        way=way,
        shot=shot,
        against=theirs,
        difference=difference,
    )


def _storage(uri: str | None) -> Location:
    return locate(uri or os.environ.get("FSL_STORAGE") or home())


def _find_model(model: str, storage: Location) -> Location:
    """A model folder, a run's name, or an MLflow URI."""
    from fsl.models.saving import CARD
    from fsl.pipeline.runs import Run

    if model.startswith(("runs:/", "models:/")):
        from fsl.tracking.store import Store

        return Store().fetch_model(model)
    if (locate(model) / CARD).read_if_present():
        return locate(model)
    run = Run.find(storage, model)
    if run is None:
        raise UsageError(
            f"{model} is not a folder with a {CARD}, a run in {storage}, or an MLflow URI. "
            "`fsl train` ends by printing its model's folder."
        )
    if not (run.model / CARD).read_if_present():
        raise UsageError(f"The run {model} has not finished. Give its command again to resume it.")
    return run.model

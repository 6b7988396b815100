"""`fsl evaluate`."""

import os
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from fsl.api.finding import find_data, find_model, find_storage, model_name
from fsl.api.notebook import PROGRESS
from fsl.errors import UsageError
from fsl.listener import Listener
from fsl.reports import EvaluateReport, as_csv
from fsl.storage import Location, locate_new

if TYPE_CHECKING:
    from fsl.data.opening import Data
    from fsl.evaluation.function import Embed
    from fsl.models.methods.base import Method

_EPISODES, _EPISODES_OF_ALL_CLASSES = 2000, 50
_IMAGE_SIZE = 84


class _Scored(NamedTuple):
    name: str
    model: "Method"
    folder: Location | None = None
    """None for a function."""


def _scored(model: "str | Embed", image_size: int | None, storage: Location) -> _Scored:
    from fsl.evaluation.function import model_of
    from fsl.models.saving import load_model

    if callable(model):
        image_size = image_size or int(getattr(model, "image_size", _IMAGE_SIZE))
        return _Scored(
            getattr(model, "__name__", type(model).__name__), model_of(model, image_size)
        )
    folder = find_model(name := model_name(model), storage)
    return _Scored(name, load_model(folder), folder)


def evaluate(
    model: "str | Embed",
    *,
    data: "Data",
    split: str = "test",
    way: int | str | None = None,
    shot: int | None = None,
    queries: int = 15,
    episodes: int | None = None,
    head: str | None = None,
    against: "str | Embed | None" = None,
    mirror: bool | None = None,
    rows: str | None = None,
    include_trained: bool = False,
    image_size: int | None = None,
    storage: str | None = None,
    listener: Listener = PROGRESS,
) -> EvaluateReport:
    """Score a model on seeded episodes, in this process. `against` meets the same episodes.

    `rows` is a new CSV file, for a row on each query. What either model was trained on is left
    out, unless `include_trained` is set. `head` is the first model's.
    Either may be a function that embeds images of `image_size`, scored by cosine prototypes.
    """
    listener.activity("starting")
    from fsl.data.leaks import TrainedOn
    from fsl.data.opening import base_classes, open_data, unseen_split
    from fsl.evaluation import inspection, mistakes, scoring
    from fsl.evaluation.comparison import compare, fit_way
    from fsl.evaluation.fitted import default_head, with_head
    from fsl.evaluation.rules import RuleHead
    from fsl.hardware import Hardware, gpu_problem
    from fsl.models.fitted import head_named
    from fsl.models.rules import is_transductive
    from fsl.models.saving import read_card
    from fsl.stages.format1 import trained_on
    from fsl.tracking.evaluation import log_evaluation
    from fsl.tracking.figures import draw_sheet
    from fsl.tracking.logger import RunLogger
    from fsl.tracking.store import Store

    root, table = find_storage(storage), locate_new(rows) if rows else None
    scored = [_scored(each, image_size, root) for each in (model, against) if each is not None]
    models, folders = [each.model for each in scored], [s.folder for s in scored if s.folder]
    if image_size and len(folders) == len(models):
        raise UsageError(
            "image_size is for a function. A model reads the size that it was made for."
        )
    card = read_card(folders[0]) if folders else None
    heads = [head_named(head) or default_head(models[0]), *map(default_head, models[1:])]
    if mirror is not None:
        for each in models:
            each.set_mirror(mirror)
    if len({each.settings.mirror for each in models}) > 1:
        listener.note("Only one of the two sees mirror images. --mirror or --no-mirror evens that.")
    models = [*map(with_head, models, heads)]
    if episodes is None:
        episodes = _EPISODES_OF_ALL_CLASSES if way == "all" else _EPISODES
    protocol = scoring.Protocol.of_request(
        way=models[0].dimensions.way if way in (None, "all") else way,
        shot=(shot := shot or (card.shot if card else 1)),
        queries=queries,
        episodes=episodes,
    )
    for each in models:
        each.check_way(protocol.way)
    dataset = open_data(data, root, listener, for_training=split not in ("test", "all"))

    def places(fingerprint: str) -> list[Location]:
        return [dataset.root, *find_data(fingerprint)]

    seen = TrainedOn(is_complete=False)
    if not include_trained:
        known = (trained_on(folder, root, places) for folder in folders)
        seen = reduce(TrainedOn.__or__, known, TrainedOn(is_complete=len(folders) == len(models)))
    images = unseen_split(dataset, split, seen, shot, root, listener)
    protocol = fit_way(protocol, way, models, images, listener)
    checked = seen.is_complete and split != "train"

    store = Store()
    title, transductive = f"evaluate {scored[0].name}", is_transductive(heads[0])
    title += f", transductive ({heads[0]})" * transductive
    run = RunLogger(store.client, store.client.create_run(store.runs, run_name=title))
    source = str(data if isinstance(data, str | os.PathLike) else dataset.root)
    with run.running():
        names = {"model": scored[0].name, "against": None if against is None else scored[1].name}
        settings = names | {"split": split, "transductive": transductive, **protocol.model_dump()}
        settings |= {"mirror": models[0].settings.mirror, "head": heads[0]}
        run.log_params(settings | {"fingerprint": {"eval_data": dataset.fingerprint}})
        run.log_data({split: images}, {split: source})
        run.tag({"fsl.checked": str(checked).lower()})
        listener.activity(f"scoring on {split}")
        if problem := gpu_problem():
            listener.note(f"Scoring on the CPU. {problem}")
        hardware = Hardware.detect(card.recipe.get("precision", "auto") if card else "auto")
        if isinstance(models[0], RuleHead):
            if base := base_classes(dataset, images):
                models[0].centre_on(base, hardware)
            else:
                listener.note(f"No other classes are there, so {heads[0]} centres on nothing.")
        figures, answers, files = compare(models, images, protocol, hardware, transductive)
        if table:
            table.write(as_csv(mistakes.query_rows(answers, images.classes, files)).encode())
        named = dict(zip(("model", "against"), models, strict=False))
        sheet = inspection.activation_sheet(named, images, hardware)
        run.log_picture("activations", draw_sheet(sheet))
        report = EvaluateReport(
            **figures,
            run_id=run.id,
            tracking_uri=store.public_uri,
            fingerprint=dataset.fingerprint,
            split=split,
            head=heads[0],
            transductive=transductive,
            way=protocol.way,
            shot=shot,
            mirror=models[0].settings.mirror,
            checked=checked,
        )
        log_evaluation(store, run, report, source, [(each.name, each.folder) for each in scored])
    return report

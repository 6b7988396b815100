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
    from fsl.distributed import ProcessGroup
    from fsl.evaluation import inspection, mistakes, scoring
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
    card, usual_way = read_card(folders[0]) if folders else None, models[0].dimensions.way
    heads = [head_named(head) or default_head(models[0]), *map(default_head, models[1:])]
    if mirror is not None:
        for each in models:
            each.set_mirror(mirror)
    if len({each.settings.mirror for each in models}) > 1:
        listener.note("Only one of the two sees mirror images. --mirror or --no-mirror evens that.")
    models = [*map(with_head, models, heads)]
    if episodes is None:
        episodes = _EPISODES_OF_ALL_CLASSES if way == "all" else _EPISODES
    shot, asked_way = shot or (card.shot if card else 1), way
    task = {"shot": shot, "queries": queries, "episodes": episodes}
    way = usual_way if way in (None, "all") else way
    way = (protocol := scoring.Protocol.of_request(way=way, **task)).way
    for each in models:
        each.check_way(way)
    dataset = open_data(data, root, listener, for_training=split not in ("test", "all"))

    def places(fingerprint: str) -> list[Location]:
        return [dataset.root, *find_data(fingerprint)]

    seen = TrainedOn(is_complete=False)
    if not include_trained:
        known = (trained_on(folder, root, places) for folder in folders)
        seen = reduce(TrainedOn.__or__, known, TrainedOn(is_complete=len(folders) == len(models)))
    images = unseen_split(dataset, split, seen, shot, root, listener)
    available = int((images.class_sizes() > shot).sum())
    if asked_way == "all":
        protocol = scoring.Protocol.of_request(way=(way := max(2, available)), **task)
        for each in models if way > usual_way else ():
            each.check_way(way)
    elif not asked_way and 2 <= available < way:
        listener.note(f"Lowered way from {way} to {available}, to suit the data.")
        if any(each.fewest_classes > available for each in models):
            listener.note("The head's spare slots repeat classes, as in `fsl predict`.")
        way, protocol = available, protocol.model_copy(update={"way": available})
    listener.note_all(images.check_episodes(way, shot))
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
        answers, variances, unbalanced = [], [], None
        where = hardware, ProcessGroup()
        for each in models:
            features = scoring.embed_split(each, images, hardware)
            answers.append(scoring.answer(each, features, protocol, *where))
            if transductive and each is models[0]:
                draw = scoring.unbalanced_episodes
                unbalanced = scoring.answer(each, features, protocol, *where, draw).score()
            variances.append(inspection.variance(each, features, hardware))
        ours, *others = answers
        classes = mistakes.by_class(answers[0], images.classes)
        _, _, truths, predictions = ours.flat()
        confusions = mistakes.confusions(truths, predictions, images.classes)
        if table:
            lines = mistakes.query_rows(answers[0], images.classes, features.files)
            table.write(as_csv(lines).encode())
        score = ours.score()
        theirs = others[0].score() if others else None
        difference = ours.gain_over(others[0]) if others else None
        named = dict(zip(("model", "against"), models, strict=False))
        sheet = inspection.activation_sheet(named, images, hardware)
        run.log_picture("activations", draw_sheet(sheet))
        report = EvaluateReport(
            **score.model_dump(),
            run_id=run.id,
            tracking_uri=store.public_uri,
            fingerprint=dataset.fingerprint,
            split=split,
            head=heads[0],
            transductive=transductive,
            unbalanced=unbalanced,
            way=way,
            shot=shot,
            mirror=models[0].settings.mirror,
            checked=checked,
            against=theirs,
            difference=difference,
            variance=variances[0],
            against_variance=variances[1] if others else None,
            classes=classes,
            confusions=confusions,
        )
        log_evaluation(store, run, report, source, [(each.name, each.folder) for each in scored])
    return report

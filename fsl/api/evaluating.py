"""`fsl evaluate`."""

from fsl.api.finding import find_model, find_storage
from fsl.listener import LOG, Listener
from fsl.reports import EvaluateReport, Score, as_csv
from fsl.storage import locate_new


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
    mirror: bool | None = None,
    rows: str | None = None,
    storage: str | None = None,
    listener: Listener = LOG,
) -> EvaluateReport:
    """Score a model on seeded episodes, in this process. `against` meets the same episodes.

    `rows` is a new CSV file, for a row on each query.
    """
    listener.activity("starting")
    from fsl.evaluation import inspection, mistakes, scoring
    from fsl.hardware import Hardware
    from fsl.models.saving import load_model, read_card
    from fsl.pipeline.datasets import open_data
    from fsl.team import Team
    from fsl.tracking.entry import Entry
    from fsl.tracking.figures import draw_sheet
    from fsl.tracking.store import Store

    root, table = find_storage(storage), locate_new(rows) if rows else None
    folders = [find_model(name, root) for name in (model, against) if name]
    card, models = read_card(folders[0]), [load_model(folder) for folder in folders]
    way, shot = way or card.dimensions.way, shot or card.shot
    protocol = scoring.Protocol(way=way, shot=shot, queries=queries, episodes=episodes)
    for each in models:
        each.check_way(way)
        if mirror is not None:
            each.set_mirror(mirror)
    dataset = open_data(data, root, listener)
    images = dataset.split(split)
    images.check_present()
    for note in images.check_episodes(way, shot):
        listener.note(note)

    store = Store()
    entry = Entry(store.client, store.client.create_run(store.runs, run_name=f"evaluate {model}"))
    with entry.running():
        settings = {"model": model, "against": against, "split": split, **protocol.model_dump()}
        settings["mirror"] = models[0].settings.mirror
        entry.describe(settings | {"fingerprint": {"eval_data": dataset.fingerprint}})
        listener.activity(f"scoring on {split}")
        hardware = Hardware.detect(card.recipe.get("precision", "auto"))
        answers, variances = [], []
        for each in models:
            features = scoring.embed_split(each, images, hardware)
            answers.append(scoring.answer(each, features, protocol, hardware, Team()))
            variances.append(inspection.variance(each, features, hardware))
        ours, *others = (each.accuracies() for each in answers)
        classes = mistakes.by_class(answers[0], images.classes)
        confusions = mistakes.confusions(answers[0], images.classes)
        entry.log_table("classes", [row.model_dump() for row in classes])
        entry.log_table("confusions", [row.model_dump() for row in confusions])
        if table:
            lines = mistakes.query_rows(answers[0], images.classes, features.files)
            table.write(as_csv(lines).encode())
        score = Score.of(ours)
        theirs = Score.of(others[0]) if others else None
        difference = Score.of(ours - others[0]) if others else None
        entry.log_scores({split: score, f"{split}_against": theirs, f"{split}_gain": difference})
        for prefix, variance in zip((split, f"{split}_against"), variances, strict=False):
            entry.log({f"{prefix}_{key}_variance": value for key, value in variance})
        named = dict(zip(("model", "against"), models, strict=False))
        sheet = inspection.activation_sheet(named, images, hardware)
        entry.log_picture("activations", draw_sheet(sheet))
    return EvaluateReport(
        **score.model_dump(),
        run_id=entry.id,
        tracking_uri=store.public_uri,
        fingerprint=dataset.fingerprint,
        split=split,
        way=way,
        shot=shot,
        mirror=models[0].settings.mirror,
        against=theirs,
        difference=difference,
        variance=variances[0],
        against_variance=variances[1] if others else None,
        classes=classes,
        confusions=confusions,
    )

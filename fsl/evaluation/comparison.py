"""One model or two, on the same episodes of a split."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fsl.data.manifest import Split
from fsl.distributed import ProcessGroup
from fsl.evaluation import inspection, mistakes, scoring
from fsl.evaluation.scoring import Protocol
from fsl.hardware import Hardware
from fsl.listener import Listener
from fsl.models.methods.base import Method


def fit_way(
    protocol: Protocol, asked: object, models: list[Method], images: Split, listener: Listener
) -> Protocol:
    """`asked` is a number, which stands, or "all", or None for as many as the data allows."""
    way, available = protocol.way, int((images.class_sizes() > protocol.shot).sum())
    if asked == "all":
        protocol = Protocol.of_request(**protocol.model_dump() | {"way": max(2, available)})
        for each in models if protocol.way > way else ():
            each.check_way(protocol.way)
    elif not asked and 2 <= available < way:
        listener.note(f"Lowered way from {way} to {available}, to suit the data.")
        if any(each.fewest_classes > available for each in models):
            listener.note("The head's spare slots repeat classes, as in `fsl predict`.")
        protocol = protocol.model_copy(update={"way": available})
    listener.note_all(images.check_episodes(protocol.way, protocol.shot))
    return protocol


class Comparison(NamedTuple):
    figures: dict[str, Any]
    """By their names in an EvaluateReport."""
    answers: scoring.Answers
    """The first model's."""
    files: Sequence[str]


def compare(
    models: list[Method], images: Split, protocol: Protocol, hardware: Hardware, transductive: bool
) -> Comparison:
    """If the first model is `transductive`, it also meets unbalanced queries."""
    answers, variances, unbalanced, where = [], [], None, (protocol, hardware, ProcessGroup())
    for each in models:
        features = scoring.embed_split(each, images, hardware)
        answers.append(scoring.answer(each, features, *where))
        if transductive and each is models[0]:
            unbalanced = scoring.answer(each, features, *where, scoring.unbalanced_episodes).score()
        variances.append(inspection.variance(each, features, hardware))
    ours, *others = answers
    _, _, truths, predictions = ours.flat()
    figures = ours.score().model_dump() | {
        "unbalanced": unbalanced,
        "against": others[0].score() if others else None,
        "difference": ours.gain_over(others[0]) if others else None,
        "variance": variances[0],
        "against_variance": variances[1] if others else None,
        "classes": mistakes.by_class(ours, images.classes),
        "confusions": mistakes.confusions(truths, predictions, images.classes),
    }
    return Comparison(figures, ours, features.files)

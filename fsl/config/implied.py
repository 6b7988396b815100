"""The stages that an override such as `erase.k=4` adds to a recipe, which may not be valid yet."""

from typing import Any

from fsl.models.methods import parse_settings

Fields = dict[str, Any]

_IMPLIED_BEFORE = {"erase": "episodic", "inpainter": "erase"}
_CROSS_SET = {
    "kind": "episodic",
    "head": {"method": "protonet", "features": "pooled", "scale": 15},
    "steps": 100,
    "batch": 2,
    "way": 10,
    "shot": 1,
    "queries": 2,
    "lr": 0.02,
    "validations": 1,
}


def stages_of(fields: Fields) -> Fields:
    stages = fields.get("stages")
    return stages if isinstance(stages, dict) else {}


def of_kind(fields: Fields, kind: str) -> dict[str, Fields]:
    stages = stages_of(fields).items()
    return {name: s for name, s in stages if isinstance(s, dict) and s.get("kind") == kind}


def add_implied_stage(fields: Fields, kind: str) -> None:
    """As early as a classifier is there, so that more stages use the copies."""
    if kind not in _IMPLIED_BEFORE or of_kind(fields, kind) or kind in stages_of(fields):
        return
    add_implied_stage(fields, _IMPLIED_BEFORE[kind])
    if following := list(of_kind(fields, _IMPLIED_BEFORE[kind])):
        names = list(stages_of(fields))
        ready = (
            n for n in following if any(_classifies(fields, m) for m in names[: names.index(n)])
        )
        _insert(fields, kind, {"kind": kind}, before=next(ready, following[-1]))


def add_cross_set_stage(fields: Fields, asked: set[str]) -> None:
    """Copies teach the backbone. If the recipe freezes that, a short stage first learns them."""
    names = list(stages_of(fields))
    for erase in of_kind(fields, "erase"):
        position = names.index(erase)
        later = {n: s for n, s in of_kind(fields, "episodic").items() if n in names[position:]}
        is_shipped_frozen = (
            stage.get("freeze_backbone") and f"stages.{name}.freeze_backbone" not in asked
            for name, stage in later.items()
        )
        if later and all(is_shipped_frozen) and "cross-set" not in names:
            earlier = (fields["stages"][name] for name in reversed(names[:position]))
            augment: Fields = next((s["augment"] for s in earlier if s and "augment" in s), {})
            _insert(fields, "cross-set", _CROSS_SET | {"augment": augment}, next(iter(later)))


def _classifies(fields: Fields, name: str) -> bool:
    if name not in of_kind(fields, "episodic"):
        return name in of_kind(fields, "classify")
    try:
        return bool(
            parse_settings(fields["stages"][name].get("head") or fields["model"]).classifies
        )
    except (ValueError, KeyError, AttributeError):
        # Validation explains it.
        return False


def _insert(fields: Fields, name: str, stage: Fields, before: str) -> None:
    stages = list(stages_of(fields).items())
    stages.insert(list(stages_of(fields)).index(before), (name, stage))
    fields["stages"] = dict(stages)

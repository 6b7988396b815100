"""What a recipe's own values become on another backbone. What the user has set stays."""

from collections.abc import Callable
from typing import Any

from fsl.models.backbones import is_pretrained, own_image_size

# Rates that suit random weights would wipe out what the backbone knows.
_RATE, _BACKBONE_RATE = 0.001, 0.01
_FINE_TUNING = {"optimizer": "adam", "lr": _RATE, "weight_decay": 0.01}


def suit_backbone(fields: dict[str, Any], is_asked: Callable[[str], bool]) -> list[str]:
    """Changes `fields`, which may not be valid yet. Returns notes on what it changed."""
    backbone = fields["model"].get("backbone")
    stages = {name: s for name, s in fields["stages"].items() if isinstance(s, dict)}
    size, has_weights = own_image_size(backbone), is_pretrained(backbone)
    if size and not is_asked("image_size"):
        fields["image_size"] = size
    for name, stage in stages.items():
        if (size or has_weights) and not is_asked(f"stages.{name}.image_size"):
            stage.pop("image_size", None)
    return _fine_tuned(fields, stages, is_asked) if has_weights else []


def _fine_tuned(
    fields: dict[str, Any], stages: dict[str, dict[str, Any]], is_asked: Callable[[str], bool]
) -> list[str]:
    notes = []
    kinds = [stage.get("kind") for stage in stages.values()]
    heads = {"model": fields["model"]}
    for name, stage in stages.items():
        own = f"stages.{name}"
        if stage.get("kind") not in ("classify", "episodic"):
            continue
        # Erasing needs the classifier that an earlier stage leaves.
        if name != list(stages)[-1] and "erase" not in kinds and not is_asked(own):
            del fields["stages"][name]
            notes.append(f"Skipped the stage {name}, as the backbone is pretrained.")
            continue
        heads[f"{own}.head"] = stage.get("head")
        is_users_rate = is_asked(f"{own}.lr") or is_asked(f"{own}.optimizer")
        if not (stage.get("freeze_backbone") or is_users_rate or "backbone_rate" in stage):
            stage |= {k: v for k, v in _FINE_TUNING.items() if not is_asked(f"{own}.{k}")}
            stage["backbone_rate"] = _BACKBONE_RATE
            rate = _RATE * _BACKBONE_RATE
            notes.append(f"{name} fine-tunes the backbone with Adam, at a rate of {rate:g}.")
    for key, head in heads.items():
        is_protonet = isinstance(head, dict) and head.get("method") == "protonet"
        if is_protonet and not is_asked(f"{key}.features"):
            head["features"] = "pooled"
    return notes

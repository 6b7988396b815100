"""What a recipe's own values become on a pretrained backbone. What the user has set stays."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fsl.models.backbones.pretrained import native_size

# Rates that suit random weights would wipe out what the backbone knows.
_RATE, _BACKBONE_RATE = 0.001, 0.01
_FINE_TUNING = {"optimizer": "adam", "lr": _RATE, "weight_decay": 0.01}


def suit_timm(fields: dict[str, Any], is_asked: Callable[[str], bool]) -> list[str]:
    """Changes `fields`, which may not be valid yet. Returns notes on what it changed."""
    notes = []
    if not is_asked("image_size"):
        # Validation explains a name that timm does not have.
        with suppress(ValueError):
            fields["image_size"] = native_size(fields["model"]["backbone"])
    stages = {name: s for name, s in fields["stages"].items() if isinstance(s, dict)}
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
        if not is_asked(f"{own}.image_size"):
            stage.pop("image_size", None)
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

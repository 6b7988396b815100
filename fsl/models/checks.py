"""Refuse a model that cannot train as a stage asks, before any work starts."""

import torch

from fsl.errors import UsageError
from fsl.limits import MOST_PARAMETERS
from fsl.models.backbones import BACKBONES
from fsl.models.methods import build, is_users
from fsl.models.methods.base import Dimensions, MethodSettings


@torch.no_grad()
def check_model(
    settings: MethodSettings,
    size: Dimensions,
    *,
    stage: str,
    side: int,
    is_frozen: bool,
    is_from_scratch: bool,
) -> None:
    """`side` is that of the stage's images."""
    try:
        if settings.backbone in BACKBONES and not is_users(settings):
            _check_parameters(settings, size)
        model = build(settings, size).eval()
        features = model.embed(torch.zeros(1, 3, side, side))[:, None]
        support = features.expand(-1, size.way, *features.shape[2:])
        model.score(model.adapt(support, torch.arange(size.way)[None], size.way), features)
    except (RuntimeError, AssertionError) as error:
        if is_users(settings):
            raise
        raise UsageError(
            f"In stage {stage}, {settings.method} on {settings.backbone} cannot train at {side} px "
            f"and be scored at {size.image_size} px. Raise image_size, or unset {stage}.image_size."
        ) from error
    if getattr(model, "modulation", None) and features[0, 0, ..., 0].numel() == 1:
        raise UsageError(
            f"Modulation needs a feature map of several positions, and {settings.backbone} makes "
            f"one of {side} px. Raise image_size, or set model.modulation=none."
        )
    if model.keeps_images and (is_frozen or settings.mirror):
        raise UsageError(
            f"{settings.method} adapts its backbone to each task. Unset {stage}.freeze_backbone "
            "and model.mirror."
        )
    has_head = any(not key.startswith("backbone.") for key, _ in model.named_parameters())
    if is_frozen and is_from_scratch and not has_head:
        raise UsageError(
            f"{settings.method} has only its backbone to train, and that starts from random "
            f"weights. Unset {stage}.freeze_backbone."
        )


def _check_parameters(settings: MethodSettings, size: Dimensions) -> None:
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in build(settings, size).parameters())
    if count > MOST_PARAMETERS:
        raise UsageError(
            f"This {settings.method} on {settings.backbone} has {count:,} parameters, and the "
            f"limit is {MOST_PARAMETERS:,}. Lower the sizes under `model`, or image_size."
        )

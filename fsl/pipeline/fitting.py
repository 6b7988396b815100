"""Fit a recipe to the data, the budget and the workers, or refuse it before any work starts."""

import math
from collections.abc import Collection

import torch

from fsl.data.images import Preprocessing
from fsl.data.manifest import Split
from fsl.errors import UsageError
from fsl.limits import MOST_PARAMETERS, MOST_STEPS
from fsl.models.backbones.pretrained import is_timm
from fsl.models.methods import build, users_code
from fsl.models.methods.base import Dimensions, MethodSettings
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.resolving import Request
from fsl.pipeline.stage_settings import (
    EDGE_CONNECT,
    EpisodicStage,
    EraseStage,
    InpainterStage,
    ModelStage,
    Stage,
)

# Over the training images. More would only learn them by heart.
_MOST_PASSES = 300
# Of the recipe's side. A backbone that trains on smaller images meets objects at another scale.
_SMALLEST_SIDE_SHARE = 0.75


def dimensions(recipe: Recipe, train: Split) -> Dimensions:
    return Dimensions(
        image_size=recipe.image_size,
        way=recipe.way,
        base_classes=len(train.classes),
        preprocessing=Preprocessing(
            framing=recipe.framing, colour_profiles=True, ranges=train.ranges
        ),
        as_published=True,
    )


def fit_to_data(request: Request, splits: dict[str, Split], notes: list[str]) -> Recipe:
    """Lower the ways, shots and steps that the data cannot supply, unless the user set them."""
    recipe, train = request.recipe, splits["train"]

    def lowered(key: str, value: int, available: int, least: int) -> int:
        if key in request.asked or not least <= available < value:
            return value
        shown = key.removeprefix("stages.")
        notes.append(f"Lowered {shown} from {value} to {available}, to suit the data.")
        return available

    def classes(split: Split, shot: int) -> int:
        return int((split.class_sizes() > shot).sum())

    fewest = min(classes(split, recipe.shot) for split in splits.values())
    recipe = recipe.model_copy(update={"way": lowered("way", recipe.way, fewest, 2)})
    for name, stage in request.recipe.stages.items():
        if isinstance(stage, EraseStage):
            k = lowered(f"stages.{name}.k", stage.k, len(train.classes), 1)
            recipe = recipe.with_stage(name, k=k)
        if not isinstance(stage, ModelStage):
            continue
        if stage.image_size and f"stages.{name}.image_size" not in request.asked:
            least = math.ceil(_SMALLEST_SIDE_SHARE * recipe.image_size)
            side = min(max(stage.image_size, least), recipe.image_size)
            recipe = recipe.with_stage(name, image_size=side)
        if isinstance(stage, EpisodicStage):
            way, shot = stage.way, stage.shot
            if shot:
                # Down to what at least half of the classes can supply.
                median = sorted(train.class_sizes())[len(train.classes) // 2]
                shot = lowered(f"stages.{name}.shot", shot, int(median) - 1, 1)
            if way:
                way = lowered(f"stages.{name}.way", way, classes(train, shot or recipe.shot), 2)
            recipe = recipe.with_stage(name, way=way, shot=shot)
        shape = recipe.shape_of(name)
        if not stage.freeze_backbone:
            most = _MOST_PASSES * train.images // (stage.batch * shape.images)
            steps = lowered(f"stages.{name}.steps", stage.steps, most, 1)
            recipe = recipe.with_stage(name, steps=steps)
        notes += train.check_episodes(shape.way, shape.shot)
        _check_model(recipe, name, dimensions(recipe, train))
    for split in splits.values():
        if split is not train:
            notes += split.check_episodes(recipe.way, recipe.shot)
    return recipe


@torch.no_grad()
def _check_model(recipe: Recipe, name: str, size: Dimensions) -> None:
    stage, settings = recipe.model_stages[name], recipe.model_of(name)
    side = stage.image_size or recipe.image_size
    try:
        if not (users_code(settings) or is_timm(settings.backbone)):
            _check_parameters(settings, size)
        model = build(settings, size).eval()
        features = model.embed(torch.zeros(1, 3, side, side))[:, None]
        support = features.expand(-1, size.way, *features.shape[2:])
        model.score(model.adapt(support, torch.arange(size.way)[None], size.way), features)
    except (RuntimeError, AssertionError) as error:
        if users_code(settings):
            raise
        raise UsageError(
            f"In stage {name}, {settings.method} on {settings.backbone} cannot train at {side} px "
            f"and be scored at {recipe.image_size} px. "
            f"Raise image_size, or unset {name}.image_size."
        ) from error
    if getattr(model, "modulation", None) and features[0, 0, ..., 0].numel() == 1:
        raise UsageError(
            f"Modulation needs a feature map of several positions, and {settings.backbone} makes "
            f"one of {side} px. Raise image_size, or set model.modulation=none."
        )
    if model.keeps_images and (stage.freeze_backbone or settings.mirror):
        raise UsageError(
            f"{settings.method} adapts its backbone to each task. Unset {name}.freeze_backbone "
            "and model.mirror."
        )
    has_head = any(not key.startswith("backbone.") for key, _ in model.named_parameters())
    if stage.freeze_backbone and not has_head and not recipe.start_of(name):
        raise UsageError(
            f"{settings.method} has only its backbone to train, and that starts from random "
            f"weights. Unset {name}.freeze_backbone."
        )


def _check_parameters(settings: MethodSettings, size: Dimensions) -> None:
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in build(settings, size).parameters())
    if count > MOST_PARAMETERS:
        raise UsageError(
            f"This {settings.method} on {settings.backbone} has {count:,} parameters, and the "
            f"limit is {MOST_PARAMETERS:,}. Lower the sizes under `model`, or image_size."
        )


def without_unused_stages(recipe: Recipe, notes: list[str]) -> Recipe:
    """An ablation that needs no copies erases nothing, and other inpainters need no training."""
    used: set[str | None] = {recipe.last_stage, *recipe.model_stages}
    used |= {recipe.last_before(n, EraseStage) for n in recipe.stages if recipe.copies_of(n)}
    for name, stage in recipe.stages.items():
        if isinstance(stage, EraseStage) and name in used and stage.inpainter == EDGE_CONNECT:
            used.add(recipe.last_before(name, InpainterStage))
    kept: dict[str, Stage] = {}
    for name, stage in recipe.stages.items():
        if name not in used:
            notes.append(f"Skipped the stage {name}, as nothing uses its output.")
        elif isinstance(stage, EpisodicStage) and not recipe.copies_of(name):
            plain = {"queries": recipe.shape_of(name).queries, "k": None, "copies": None}
            kept[name] = stage.model_copy(update=plain | {"erased": stage.erased and "none"})
        else:
            kept[name] = stage
    return recipe.model_copy(update={"stages": kept})


def fit_to_budget(recipe: Recipe, budget: float, spared: Collection[str] = ()) -> Recipe:
    if not 0 < budget < math.inf:
        raise UsageError(f"--budget must be above 0, but is {budget}.")
    for name, stage in recipe.training_stages.items():
        if name in spared:
            continue
        # Validation shrinks too, or it would be most of a short run. But plateaus count rounds.
        share = 1 if stage.schedule == "plateau" else min(1, budget)
        validations = math.ceil(stage.validations * share)
        if stage.steps * budget > MOST_STEPS:
            raise UsageError(
                f"--budget {budget:g} takes {name} past the limit of {MOST_STEPS:,} steps."
            )
        steps = max(1, round(stage.steps * budget))
        recipe = recipe.with_stage(name, steps=steps, validations=validations)
    return recipe


def most_useful_workers(recipe: Recipe, train: Split) -> int:
    return min(
        (stage.batch for stage in recipe.training_stages.values()), default=len(train.shards)
    )


def fit_to_workers(recipe: Recipe, workers: int, notes: list[str]) -> Recipe:
    """Raise each batch to a multiple of the workers, keeping the number of images seen."""
    for name, stage in recipe.training_stages.items():
        batch = math.ceil(stage.batch / workers) * workers
        if batch != stage.batch:
            ratio = batch / stage.batch
            steps = max(1, round(stage.steps / ratio))
            lr = stage.lr * (ratio if stage.optimizer == "sgd" else math.sqrt(ratio))
            recipe = recipe.with_stage(name, batch=batch, steps=steps, lr=lr)
            notes.append(
                f"Raised {name}.batch from {stage.batch} to {batch} for {workers} workers, "
                f"with {steps} steps at a rate of {lr:.3g}."
            )
    return recipe

"""Fit a recipe to the data and the budget, or refuse it before any work starts."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from fsl.config.recipe import Recipe
from fsl.data.manifest import Split
from fsl.errors import UsageError


@dataclass(frozen=True)
class DataFit:
    train: Split
    asked: frozenset[str]
    notes: list[str]

    def lowered(self, key: str, value: int, available: int, least: int = 1) -> int:
        """What the data can supply, unless the user set the key."""
        if key in self.asked or not least <= available < value:
            return value
        shown = key.removeprefix("stages.")
        self.notes.append(f"Lowered {shown} from {value} to {available}, to suit the data.")
        return available


def fit_to_data(
    recipe: Recipe,
    asked: frozenset[str],
    splits: dict[str, Split],
    notes: list[str],
    later: Split | None = None,
) -> Recipe:
    """`later` is a split that the model may be scored on some other time."""
    fit = DataFit(splits["train"], asked, notes)
    fewest = min(split.usable_classes(recipe.shot) for split in splits.values())
    if later and (count := later.usable_classes(recipe.shot)) > 1:
        fewest = min(fewest, count)
    recipe = recipe.model_copy(update={"way": fit.lowered("way", recipe.way, fewest, 2)})
    for name, stage in recipe.stages.items():
        # One by one, as a stage may read what an earlier one was lowered to.
        recipe = recipe.with_stages(
            (recipe.stages | {name: stage.fit_to_data(recipe, fit)}).values()
        )
    for split in splits.values():
        if split is not fit.train:
            notes += split.check_episodes(recipe.way, recipe.shot)
    return recipe


def without_unused_stages(recipe: Recipe, notes: list[str]) -> Recipe:
    """An ablation that needs no copies erases nothing, and other inpainters need no training."""
    used = {recipe.last_stage.name}
    for name, stage in reversed(recipe.stages.items()):
        if stage.makes_model or name in used:
            used |= {name, *stage.needs(recipe).values()}
    unused = (name for name in recipe.stages if name not in used)
    notes += (f"Skipped the stage {name}, as nothing uses its output." for name in unused)
    return recipe.with_stages(s.pruned(recipe) for s in recipe.stages.values() if s.name in used)


def fit_to_budget(recipe: Recipe, budget: float, spared: Collection[str] = ()) -> Recipe:
    if not 0 < budget < math.inf:
        raise UsageError(f"--budget must be above 0, but is {budget}.")
    stages = recipe.stages.values()
    return recipe.with_stages(s if s.name in spared else s.fit_to_budget(budget) for s in stages)

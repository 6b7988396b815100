"""`episodic`: a method trained on episodes, with erased copies if an earlier stage made any."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import model_validator

from fsl.config.fitting import DataFit
from fsl.config.recipe import Recipe
from fsl.config.stage import StageSettings
from fsl.data.cross_set import Copies
from fsl.data.episodes import EpisodeShape
from fsl.data.holes import open_erased
from fsl.data.loader import BatchPlan
from fsl.data.manifest import Split
from fsl.data.sub_episodes import SubEpisodes
from fsl.limits import Count, Way
from fsl.stages.base import Inputs
from fsl.stages.model_stage import ModelStage
from fsl.stages.worker import Worker


class EpisodicStage(ModelStage):
    way: Way | None = None
    shot: Count | None = None
    queries: Count = 15
    rotate_roles: bool = False
    """Make shot + queries episodes of each embedded one, so that every image takes every role."""
    sub_episodes: Count | None = None
    """Instead, draw this many of the recipe's way from each embedded one, with a query a class."""
    mixed_shots: bool = False
    """Each of those has its own number of shots, up to `shot`."""
    head: dict[str, Any] | None = None
    """Train the backbone under this method instead of the recipe's."""
    erased: Literal["cross-set", "same-set", "more-queries", "augmented", "none"] | None = None
    """What joins the queries. If unset: `cross-set` after an erase stage, unless frozen."""
    k: Count | None = None
    """Use at most this many first ranks of the erase stage's."""
    copies: Count | None = None
    """At most this many of each support image in a step, drawn from those ranks. If unset, all."""

    @model_validator(mode="after")
    def _check_sharing(self) -> Self:
        if self.sub_episodes and self.rotate_roles:
            raise ValueError("give sub_episodes or rotate_roles, and not both")
        if self.mixed_shots and not self.sub_episodes:
            raise ValueError("mixed_shots needs sub_episodes")
        return self

    def own_head(self) -> dict[str, object] | None:
        return self.head

    def batch_plan(self, recipe: Recipe) -> BatchPlan:
        way, shot, queries = self.way or recipe.way, self.shot or recipe.shot, self.queries
        copies, drawn = None, None
        if offered := self._offered_copies(recipe):
            # Limits, and not demands, so that a search may vary erase.k alone.
            ranks = min(offered, self.k or offered)
            count = min(ranks, self.copies or ranks)
            if self.erased == "more-queries":
                queries += shot * count
            elif self.trains_backbone and self.erased != "none":
                copies = Copies(count, ranks, self.erased == "same-set", self.erased != "augmented")
        if self.sub_episodes:
            narrow = EpisodeShape(min(recipe.way, way), shot, queries=1)
            drawn = SubEpisodes(self.sub_episodes, narrow, self.mixed_shots)
        return replace(
            super().batch_plan(recipe),
            shape=EpisodeShape(way, shot, queries),
            rotations=shot + queries if self.rotate_roles else 1,
            copies=copies,
            sub_episodes=drawn,
        )

    def _erase_stage(self, recipe: Recipe) -> StageSettings | None:
        return next((stage for stage in recipe.before(self.name) if stage.kind == "erase"), None)

    def _offered_copies(self, recipe: Recipe) -> int:
        if erase := self._erase_stage(recipe):
            return erase.offered_copies
        return (self.k or self.copies or 0) if self.erased == "augmented" else 0

    def needs(self, recipe: Recipe) -> dict[str, str]:
        copies = self.batch_plan(recipe).copies
        erase = copies and copies.has_holes and self._erase_stage(recipe)
        return super().needs(recipe) | ({"copies": erase.name} if erase else {})

    def check(self, recipe: Recipe) -> None:
        wants_copies = self.erased not in (None, "none") or self.k or self.copies
        if wants_copies and not (self._erase_stage(recipe) or self._offered_copies(recipe)):
            raise ValueError(f"{self.name} has no erase stage before it. Add one with erase.k=8")
        if self.freeze_backbone and self.erased in ("cross-set", "same-set", "augmented"):
            raise ValueError(f"erasing teaches the backbone. Set {self.name}.freeze_backbone=false")
        super().check(recipe)

    def pruned(self, recipe: Recipe) -> Self:
        if copies := (plan := self.batch_plan(recipe)).copies:
            return self if copies.has_holes else self.replace(k=copies.ranks)
        erased = self.erased and "none"
        return self.replace(queries=plan.shape.queries, k=None, copies=None, erased=erased)

    def fit_to_data(self, recipe: Recipe, fit: DataFit) -> Self:
        way, shot, train = self.way, self.shot, fit.train
        if shot:
            # Down to what at least half of the classes can supply.
            median = sorted(train.class_sizes())[len(train.classes) // 2]
            shot = fit.lowered(f"stages.{self.name}.shot", shot, int(median) - 1)
        if way:
            classes = train.usable_classes(shot or recipe.shot)
            way = fit.lowered(f"stages.{self.name}.way", way, classes, 2)
        return super(EpisodicStage, self.replace(way=way, shot=shot)).fit_to_data(recipe, fit)

    def training_split(self, worker: Worker, inputs: Inputs) -> Split:
        copies = self.batch_plan(worker.recipe).copies
        if copies and copies.has_holes:
            return open_erased(inputs["copies"], copies.ranks)
        return worker.train


Kind = EpisodicStage

"""The one value that describes a run. It is made before Ray starts, and workers only read it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from fsl.config.recipe import Recipe
from fsl.data.leaks import TrainedOn
from fsl.data.manifest import MANIFEST, Split
from fsl.models.backbones import is_pretrained
from fsl.models.saving import is_intact
from fsl.records import digest
from fsl.stages.base import Stage
from fsl.stages.code_version import code_version
from fsl.stages.runs import Result, Run
from fsl.storage import Location


class Import(NamedTuple):
    """A model or file of the user's, copied to where every worker can read it."""

    location: Location
    sha256: str
    key: str
    """What stands for it in stage keys: its own if it is a stage's output, or else its checksum."""


@dataclass(frozen=True)
class RunSpec:
    run: Run
    recipe: Recipe
    """Fitted to the data, the budget and the world size."""
    splits: dict[str, Split]
    """Without a test split, nothing is scored on test."""
    world_size: int
    """0 runs in the driver's process, without Ray."""
    imports: dict[str, Import]
    """By the names that the recipe gives them."""
    fingerprints: dict[str, str]
    sources: dict[str, str]
    """`data` and `eval_data`, as the user named them."""
    trained_on: TrainedOn
    rescore: bool = False
    """Also score the model on episodes of the validation classes that no choice has seen."""
    against: Location | None = None
    """A model to compare with on those episodes, or on test's if there is a test split."""
    illustrate: bool = True
    stage_count: int | None = None
    """Run only the first so many stages."""
    stage_keys: dict[str, str] = field(init=False)
    """A stage's key holds its settings, its code, and the key or checksum of each input."""

    def __post_init__(self) -> None:
        keys: dict[str, str] = {}
        known = {name: each.key for name, each in self.imports.items()}
        for stage in self.stages:
            inputs = {role: (known | keys)[name] for role, name in stage.needs(self.recipe).items()}
            settings = stage.key_settings(self.recipe, self.splits["train"], self.validation_split)
            code, scope = code_version(stage.modules(self.recipe)), self.run.record.cache_scope
            keys[stage.name] = digest(settings, inputs, code, scope)[:20]
        object.__setattr__(self, "stage_keys", keys)

    @property
    def stages(self) -> list[Stage]:
        return stages_of(self.recipe)[: self.stage_count]

    @property
    def validation_split(self) -> Split:
        recipe = self.recipe
        return self.splits["val"].sample(recipe.validation.images, recipe.way, recipe.shot)

    def untrained_starts(self) -> list[Location]:
        """The pretrained backbones that its stages start from."""
        return [each.location for name, each in self.imports.items() if is_pretrained(name)]

    def with_recipe(self, recipe: Recipe, run: Run, test: bool) -> "RunSpec":
        splits = {name: split for name, split in self.splits.items() if test or name != "test"}
        return replace(self, run=run, recipe=recipe, splits=splits, illustrate=False)

    def is_finished(self) -> bool:
        if (result := self.run.result()) is None:
            return False
        last = self.stages[-1]
        output = self.run.storage / result.stages[last.name].output
        is_there = is_intact(self.run.model) if last.makes_model else last.is_intact(output)
        wanted = {
            "test": "test" in self.splits,
            "rescored": self.rescore,
            "difference": self.against,
        }
        return is_there and all(getattr(result, name) for name, asked in wanted.items() if asked)

    def result(self) -> Result:
        result = self.run.result()
        assert result, "workers that return have stored a result"
        return result

    def probe_files(self) -> list[Location]:
        """A file in each place that a worker must reach."""
        manifests = (split.root / MANIFEST for split in self.splits.values())
        return [self.run.record_file, *dict.fromkeys(manifests)]


def stages_of(recipe: Recipe) -> list[Stage]:
    """Every kind is a `Stage`. The recipe knows only the part of it that is about settings."""
    return cast(list[Stage], list(recipe.stages.values()))


def version_of(recipe: Recipe) -> str:
    """Of the code that trains it and scores it."""
    modules = [module for stage in stages_of(recipe) for module in stage.modules(recipe)]
    return code_version([*modules, "fsl.evaluation.baseline"])

"""The typed search: a recipe, and a space over its keys."""

import copy
import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from fsl.config.files import read_fields, shipped
from fsl.errors import UsageError, suggest
from fsl.limits import MOST_TRIALS
from fsl.records import Settings

SHIPPED = Path(__file__).parent / "searches"
_FORMAT1 = SHIPPED.with_name("format1")
RECIPE, VARIANT = "recipe", "variant"

Params = dict[str, Any]


class Range(Settings):
    """Whole numbers, if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for a log scale")
        return self

    def __contains__(self, value: object) -> bool:
        kind = int if math.isfinite(self.size) else int | float
        return isinstance(value, kind) and self.low <= value <= self.high

    @property
    def size(self) -> float:
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        return self.high - self.low + 1 if is_whole else math.inf


_Values = Annotated[
    Annotated[list[Any], Field(min_length=1), Tag("list")] | Annotated[Range, Tag("range")],
    Discriminator(lambda value: "range" if isinstance(value, dict | Range) else "list"),
]


class Search(Settings):
    summary: str = ""
    recipe: str | None = None
    """Unset if the space has the key `recipe`."""
    fixed: Params = Field(default_factory=dict)
    variants: dict[str, Params] = Field(default_factory=dict)
    """Named sets of keys that change together. Their names are the space's first key."""
    space: dict[str, _Values]
    published: dict[str, list[float | None]] = Field(default_factory=dict)
    """For a variant, the per cent to show beside each of its cells in a table."""
    trials: PositiveInt | Literal["grid"] = "grid"
    seeds: tuple[NonNegativeInt, ...] = ()
    """A trial trains once with each. If unset, with the recipe's."""
    table: bool = False
    """Train every cell of the grid in full, and score all of them on test."""
    rungs: int = Field(3, ge=1, le=8)
    """The lengths at which trials are compared, the full one included."""
    reduction: int = Field(3, ge=2, le=100)
    """Each rung is this many times as long as the last, and one trial in this many goes on."""
    finalists: PositiveInt = 3
    concurrent: PositiveInt | None = None
    gpus_per_trial: float = Field(1.0, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _vary(cls, given: Any) -> Any:
        variants, space = given.get("variants"), given.get("space", {})
        if variants and isinstance(variants, dict) and isinstance(space, dict):
            return given | {"space": {VARIANT: list(variants)} | space}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.recipe is None) == (RECIPE not in self.space):
            raise ValueError("give one `recipe`, or list several in the space")
        if ranges := [key for key, values in self.space.items() if isinstance(values, Range)]:
            if self.table:
                raise ValueError(f"a table needs a list of values for {ranges[0]}")
            if self.trials == "grid":
                raise ValueError(f"{ranges[0]} is a range, so give a number of `trials`")
        listed = sum(len(values) for values in self.space.values() if isinstance(values, list))
        if max(self.count * max(1, len(self.seeds)), listed) > MOST_TRIALS:
            raise ValueError(
                f"it has {self.count:,} trials and {listed:,} values, and the limit, with each "
                f"seed counted, is {MOST_TRIALS:,}. Give fewer `trials`, or fewer values"
            )
        for key, values in self.space.items():
            if key in ("seed", "data") or key in self.fixed:
                remedy = {"seed": "List it as `seeds`", "data": "Give it as --data"}
                raise ValueError(f"{key} cannot be searched. {remedy.get(key, 'It is also fixed')}")
            if isinstance(values, list) and any(values.count(value) > 1 for value in values):
                raise ValueError(f"{key} lists a value twice")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds lists a value twice")
        names = self.space.get(VARIANT, [])
        if isinstance(names, Range) or not all(name in list(self.variants) for name in names):
            raise ValueError(f"{VARIANT} lists a name that is not among the `variants`")
        for name, figures in self.published.items():
            if not (self.table and name in self.variants and len(figures) == len(self._columns)):
                raise ValueError(f"published needs a table, and a figure for each cell of {name}")
        return self

    @property
    def _columns(self) -> list[tuple[Any, ...]]:
        others = (v for key, v in self.space.items() if key != VARIANT and isinstance(v, list))
        return list(itertools.product(*others))

    def published_for(self, params: Params) -> float | None:
        figures = self.published.get(params.get(VARIANT, ""))
        column = tuple(value for key, value in params.items() if key != VARIANT)
        return figures[self._columns.index(column)] if figures else None

    def overrides(self, params: Params | None) -> Params:
        """A trial's recipe, and the keys to set in it. None is the first recipe, as it is."""
        if params is None:
            params = {RECIPE: self.probes()[0][RECIPE]} if RECIPE in self.space else {}
        own = {key: value for key, value in params.items() if key != VARIANT}
        variant = self.variants[params[VARIANT]] if VARIANT in params else {}
        # The variant first, as it may replace a whole section.
        return {RECIPE: self.recipe} | variant | self.fixed | own

    @property
    def count(self) -> int:
        asked = math.inf if self.table or self.trials == "grid" else self.trials
        return int(min(asked, self._cells))

    @property
    def _cells(self) -> float:
        return math.prod(len(v) if isinstance(v, list) else v.size for v in self.space.values())

    @property
    def lengths(self) -> list[float]:
        """Of each rung, as a share of the full training."""
        rungs = 1 if self.table or self.count == 1 else self.rungs
        return [self.reduction ** (rung + 1.0 - rungs) for rung in range(rungs)]

    def cells(self) -> list[Params]:
        """Empty unless the trials cover the whole grid."""
        if self.count < self._cells:
            return []
        lists = (
            values if isinstance(values, list) else range(int(values.low), int(values.high) + 1)
            for values in self.space.values()
        )
        return [dict(zip(self.space, cell, strict=True)) for cell in itertools.product(*lists)]

    def probes(self) -> list[Params]:
        """Points that between them have every listed value, and both ends of every range."""
        ends = {k: v if isinstance(v, list) else [v.low, v.high] for k, v in self.space.items()}
        first = {key: values[0] for key, values in ends.items()}
        return [first, *(first | {k: value} for k, values in ends.items() for value in values[1:])]


def resolve_search(
    name_or_file: str, overrides: Mapping[str, Any], format1: bool = False
) -> tuple[str, Search]:
    """An override sets a key of the search, or `space.KEY`, or else fixes a key of the recipe."""
    folder = _FORMAT1 if format1 and name_or_file in shipped(_FORMAT1) else SHIPPED
    fields = json.loads(json.dumps(read_fields(name_or_file, "search", folder), default=str))
    file = Path(name_or_file)
    if "stages" in fields or "extends" in fields:
        raise UsageError(f"{file} is a recipe. A search names one as `recipe`, and has a `space`.")
    if name_or_file not in shipped(SHIPPED):
        _find_recipes_beside(file, fields)
    # Copied, as later ones are written into the maps of earlier ones.
    for key, value in copy.deepcopy(dict(overrides)).items():
        section, _, rest = key.partition(".")
        if key in Search.model_fields:
            fields[key] = value
            continue
        # The figures are for the file's own cells.
        if key in ("way", "shot") or (section == "space" and rest != VARIANT):
            fields.pop("published", None)
        if section == "space":
            _move(fields, rest, value, "fixed", "space")
        elif key == "seed":
            fields["seeds"] = [value]
        else:
            _move(fields, key, value, "space", "fixed")
    try:
        return file.stem, Search.model_validate(fields)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors())
        raise UsageError(f"The search {name_or_file} is not valid:{problems}") from error


def _find_recipes_beside(file: Path, fields: dict[str, Any]) -> None:
    def found(name: Any) -> Any:
        is_beside = isinstance(name, str) and (file.parent / name).is_file()
        return str(file.parent / name) if is_beside and name not in shipped() else name

    fields[RECIPE] = found(fields.get(RECIPE))
    if isinstance(space := fields.get("space"), dict) and isinstance(space.get(RECIPE), list):
        space[RECIPE] = [found(name) for name in space[RECIPE]]
    variants = fields.get("variants")
    for variant in variants.values() if isinstance(variants, dict) else ():
        if isinstance(variant, dict) and RECIPE in variant:
            variant[RECIPE] = found(variant[RECIPE])


def _move(fields: dict[str, Any], key: str, value: Any, source: str, dest: str) -> None:
    """A section that is no map is left for validation to refuse."""
    if isinstance(fields.get(source), dict):
        fields[source].pop(key, None)
    if isinstance(fields.setdefault(dest, {}), dict):
        fields[dest][key] = value


def _explain(problem: Any) -> str:
    path = [str(part) for part in problem["loc"]]
    message = problem["msg"].removeprefix("Value error, ")
    if path[:1] == ["space"] and len(path) > 1 and problem["type"] != "value_error":
        message = "give a list of values, or a range such as {low: 0.001, high: 0.1, log: true}"
    elif problem["type"] == "extra_forbidden":
        message = f"no such key. {suggest(path[0], Search.model_fields)}"
    shown = path[:2] if path[:1] == ["space"] else path[:1]
    return f"{'.'.join(shown)}: {message}" if shown else message

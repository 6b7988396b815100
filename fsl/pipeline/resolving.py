"""From a recipe's name and KEY=VALUE overrides to a checked recipe."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fsl.data.augment import Augmentation
from fsl.errors import UsageError, suggest
from fsl.models.methods import METHODS
from fsl.pipeline.catalogue import read_recipe, shipped
from fsl.pipeline.recipe import ClassifyStage, EpisodicStage, Recipe, Test, Validation
from fsl.training.stepping import GpuSettings


@dataclass(frozen=True)
class Request:
    name: str
    recipe: Recipe
    asked: frozenset[str]
    """The keys that the user set. Unlike defaults, these are never adjusted to suit the data."""


def resolve(name_or_file: str, overrides: Mapping[str, Any]) -> Request:
    # Through JSON, so that parts which YAML anchors share are overridden separately.
    fields = json.loads(json.dumps(read_recipe(name_or_file), default=str))
    is_shipped = name_or_file in shipped()
    asked = set() if is_shipped else set(flatten(fields))
    for key, value in overrides.items():
        path = _path_of(key, fields)
        parent = fields
        for part in path[:-1]:
            if parent.get(part) is None:
                parent[part] = {}
            parent = parent[part]
            if not isinstance(parent, dict):
                raise UsageError(f"Cannot set {key}: {part} has no keys of its own.")
        parent[path[-1]] = value
        asked.add(".".join(path))
    try:
        recipe = Recipe.model_validate(fields)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem, fields)}" for problem in error.errors())
        raise UsageError(f"The recipe {name_or_file} is not valid:{problems}") from error
    return Request(
        name_or_file if is_shipped else Path(name_or_file).stem, recipe, frozenset(asked)
    )


def flatten(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys."""

    def leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, Mapping):
            yield key, value
            return
        for name, child in value.items():
            yield from leaves(child, f"{key}.{name}" if key else name)

    return dict(leaves(fields, ""))


def _stages(fields: dict[str, Any]) -> dict[str, Any]:
    stages = fields.get("stages")
    return stages if isinstance(stages, dict) else {}


def _path_of(key: str, fields: dict[str, Any]) -> list[str]:
    """A key may begin with a stage's name, or with a kind, for the last stage of that kind."""
    first, *rest = key.split(".")
    stages = _stages(fields)
    of_kind = [n for n, s in stages.items() if isinstance(s, dict) and s.get("kind") == first]
    first = of_kind[-1] if of_kind else first
    return ["stages", first, *rest] if first in stages else [first, *rest]


def _explain(problem: ErrorDetails, fields: dict[str, Any]) -> str:
    path = [str(part) for part in problem["loc"]]
    valid = [*Recipe.model_fields, *_stages(fields)]
    for part in path[:-1]:
        valid = list(_SECTIONS[part].model_fields) if part in _SECTIONS else valid
    # pydantic puts the member of a union into the path, after the key that holds it.
    if path[:1] == ["stages"] and len(path) > 1:
        path = [path[1], *path[3:]]
    elif path[:1] == ["model"]:
        path = ["model", *path[2:3]]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = f"no such key. {suggest(path[-1], valid)}"
    return f"{'.'.join(path)}: {message}" if path else message


_SECTIONS: dict[str, Any] = {
    "augment": Augmentation,
    "classify": ClassifyStage,
    "episodic": EpisodicStage,
    "gpu": GpuSettings,
    "test": Test,
    "validation": Validation,
    **{settings.model_fields["method"].default: settings for settings in METHODS},
}

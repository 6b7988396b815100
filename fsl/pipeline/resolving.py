"""From a recipe's name and KEY=VALUE overrides to a checked recipe."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fsl.data.augment import Augmentation
from fsl.errors import UsageError, suggest
from fsl.models.backbones.pretrained import is_timm
from fsl.models.methods import settings_class
from fsl.models.methods.base import MethodSettings
from fsl.models.saving import ModelCard
from fsl.pipeline.catalogue import read_own_fields, read_recipe, shipped
from fsl.pipeline.for_timm import suit_timm
from fsl.pipeline.recipe import Recipe, Test, Validation
from fsl.pipeline.stage_settings import (
    EDGE_CONNECT,
    ClassifyStage,
    EpisodicStage,
    EraseStage,
    InpainterStage,
)
from fsl.training.stepping import GpuSettings

_IMPLIED_BEFORE = {"erase": "episodic", "inpainter": "erase"}


@dataclass(frozen=True)
class Request:
    name: str
    recipe: Recipe
    asked: frozenset[str]
    """The keys that the user set. Unlike defaults, these are never adjusted to suit the data."""
    notes: tuple[str, ...] = ()

    def check_trains_a_model(self) -> None:
        if (last_stage := self.recipe.last_stage) not in self.recipe.model_stages:
            raise UsageError(
                f"{self.name} ends with {last_stage}, which trains no model. Add an episodic "
                "stage, or use `fsl erase`."
            )


def resolve(name_or_file: str, overrides: Mapping[str, Any]) -> Request:
    # Through JSON, so that parts which YAML anchors share are overridden separately.
    fields = json.loads(json.dumps(read_recipe(name_or_file), default=str))
    is_shipped = name_or_file in shipped()
    asked = set() if is_shipped else set(flatten(read_own_fields(name_or_file)))
    name = name_or_file if is_shipped else Path(name_or_file).stem
    return _resolve(name, name_or_file, fields, asked, overrides)


def resolve_erasing(card: ModelCard, model: str, overrides: Mapping[str, Any]) -> Request:
    """A recipe that only erases, with the classifier `model` and at the size that it reads."""
    fields = {
        "model": card.model.model_dump(mode="json"),
        "image_size": card.dimensions.image_size,
        "framing": card.dimensions.preprocessing.framing,
        "precision": card.recipe.get("precision", "auto"),
        "stages": {"erase": {"kind": "erase", "start": model}},
    }
    return _resolve("erase", "for erasing", fields, {"image_size"}, overrides)


def _resolve(
    name: str, title: str, fields: dict[str, Any], asked: set[str], overrides: Mapping[str, Any]
) -> Request:
    if "model.method" in overrides:
        _drop_keys_of_other_method(fields.get("model"), overrides["model.method"], asked)
    for key, value in overrides.items():
        _add_implied_stage(fields, key.partition(".")[0])
        path = _path_of(key, fields)
        parent = fields
        for part in path[:-1]:
            if parent.get(part) is None:
                parent[part] = {}
            parent = parent[part]
            if not isinstance(parent, dict):
                raise UsageError(f"Cannot set {key}: {part} has no keys of its own.")
        parent[path[-1]] = copy.deepcopy(value)
        asked |= {".".join(path), *flatten({".".join(path): value})}
    if any(stage.get("inpainter") == EDGE_CONNECT for stage in _of_kind(fields, "erase").values()):
        _add_implied_stage(fields, "inpainter")
    notes, model = [], fields.get("model")
    if _stages(fields) and isinstance(model, dict) and is_timm(model.get("backbone")):
        notes = suit_timm(fields, lambda key: any(f"{a}.".startswith(f"{key}.") for a in asked))
    try:
        recipe = Recipe.model_validate(fields)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem, fields)}" for problem in error.errors())
        raise UsageError(f"The recipe {title} is not valid:{problems}") from error
    return Request(name, recipe, frozenset(asked), tuple(notes))


def _drop_keys_of_other_method(model: Any, method: object, asked: set[str]) -> None:
    """A shipped value was chosen for the shipped method. What both methods inherit stays."""
    try:
        old, new = settings_class(model["method"]), settings_class(method)
    except (ValueError, KeyError, TypeError):
        # Validation explains it.
        return
    shared = next(base for base in old.__mro__ if issubclass(new, base))
    assert issubclass(shared, MethodSettings)
    for key in set(model) - set(shared.model_fields):
        if f"model.{key}" not in asked:
            del model[key]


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


def _of_kind(fields: dict[str, Any], kind: str) -> dict[str, Any]:
    stages = _stages(fields).items()
    return {name: s for name, s in stages if isinstance(s, dict) and s.get("kind") == kind}


def _add_implied_stage(fields: dict[str, Any], kind: str) -> None:
    """`erase.k=4` gives any recipe an erase stage, and that an inpainter's, if it has none."""
    if kind not in _IMPLIED_BEFORE or _of_kind(fields, kind) or kind in _stages(fields):
        return
    _add_implied_stage(fields, _IMPLIED_BEFORE[kind])
    if following := list(_of_kind(fields, _IMPLIED_BEFORE[kind])):
        stages = list(_stages(fields).items())
        # As early as a classifier is likely to be there, so that more stages use the copies.
        first = 0 if _of_kind(fields, "classify") else 1
        before = following[min(first, len(following) - 1)]
        stages.insert(list(_stages(fields)).index(before), (kind, {"kind": kind}))
        fields["stages"] = dict(stages)


def _path_of(key: str, fields: dict[str, Any]) -> list[str]:
    """A key may begin with a stage's name, or with a kind, for the last stage of that kind."""
    first, *rest = key.split(".")
    stages = _stages(fields)
    of_kind = list(_of_kind(fields, first))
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
    elif path[:1] == ["model"] and len(path) > 1:
        path, valid = path[:2], list(settings_class(fields["model"]["method"]).model_fields)
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = f"no such key. {suggest(path[-1], valid)}"
    return f"{'.'.join(path)}: {message}" if path else message


_SECTIONS: dict[str, Any] = {
    "augment": Augmentation,
    "classify": ClassifyStage,
    "episodic": EpisodicStage,
    "erase": EraseStage,
    "inpainter": InpainterStage,
    "gpu": GpuSettings,
    "test": Test,
    "validation": Validation,
}

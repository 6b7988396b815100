"""From a recipe's name and KEY=VALUE overrides to a checked recipe."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fsl.config.files import Form, read_own_fields, read_recipe, shipped
from fsl.config.implied import add_cross_set_stage, add_implied_stage, of_kind, stages_of
from fsl.config.pretrained import suit_backbone
from fsl.config.recipe import Recipe
from fsl.config.stage import stage_class
from fsl.errors import UsageError, suggest
from fsl.models.backbones import is_pretrained
from fsl.models.methods import settings_class
from fsl.models.methods.base import MethodSettings
from fsl.models.saving import ModelCard

_ERASING = ("erase.", "inpainter.")


@dataclass(frozen=True)
class Request:
    name: str
    recipe: Recipe
    asked: frozenset[str]
    """The keys that the user set. Unlike defaults, these are never adjusted to suit the data."""
    notes: tuple[str, ...] = ()

    def check_trains_a_model(self) -> None:
        if not (last := self.recipe.last_stage).makes_model:
            raise UsageError(
                f"{self.name} ends with {last.name}, which trains no model. Add an episodic "
                "stage, or use `fsl erase`."
            )

    def value_of(self, key: str) -> Any:
        """What an override of `key` would replace. None if the recipe has no such part."""
        fields = self.recipe.model_dump(mode="json")
        value: Any = fields
        for part in _path_of(key, fields):
            value = value.get(part) if isinstance(value, dict) else None
        return 0 if value is None and key == "erase.k" else value


class RecipeFile:
    """As it was when it was read, whatever becomes of the file."""

    def __init__(self, name_or_file: str) -> None:
        is_shipped = name_or_file in shipped()
        self._title, self._name = (
            name_or_file,
            name_or_file if is_shipped else Path(name_or_file).stem,
        )
        # As JSON, so that parts which YAML anchors share are overridden separately.
        self._texts = {
            form: json.dumps(read_recipe(name_or_file, form), default=str)
            for form in get_args(Form)
        }
        self._asked = [] if is_shipped else list(flatten(read_own_fields(name_or_file)))

    def resolve(self, overrides: Mapping[str, Any], format1: bool = False) -> Request:
        given = flatten(json.loads(self._texts["plain"])) | flatten(overrides)
        form = "frozen" if is_pretrained(given.get("model.backbone")) else "plain"
        fields = json.loads(self._texts["format1" if format1 else form])
        return _resolve(self._name, self._title, fields, {*self._asked}, overrides)


def resolve(name_or_file: str, overrides: Mapping[str, Any]) -> Request:
    return RecipeFile(name_or_file).resolve(overrides)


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
    had_erasing = bool(of_kind(fields, "erase"))
    if not had_erasing and overrides.get("erase.k") == 0:
        overrides = {key: value for key, value in overrides.items() if not key.startswith(_ERASING)}
    for key, value in overrides.items():
        if value is not None or "." in key:
            add_implied_stage(fields, key.partition(".")[0])
        path = _path_of(key, fields)
        if value is None and path[:-1] == ["stages"] and path[-1] in stages_of(fields):
            del fields["stages"][path[-1]]
            continue
        parent = fields
        for part in path[:-1]:
            if parent.get(part) is None:
                parent[part] = {}
            parent = parent[part]
            if not isinstance(parent, dict):
                raise UsageError(f"Cannot set {key}: {part} has no keys of its own.")
        parent[path[-1]] = copy.deepcopy(value)
        asked |= {".".join(path), *flatten({".".join(path): value})}
    if any(stage.get("inpainter") == "edge-connect" for stage in of_kind(fields, "erase").values()):
        add_implied_stage(fields, "inpainter")
    if not had_erasing:
        add_cross_set_stage(fields, asked)
    notes, model = [], fields.get("model")
    if stages_of(fields) and isinstance(model, dict):
        notes = suit_backbone(fields, lambda key: any(f"{a}.".startswith(f"{key}.") for a in asked))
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


def _path_of(key: str, fields: dict[str, Any]) -> list[str]:
    """A key may begin with a stage's name, or with a kind, for the last stage of that kind."""
    first, *rest = key.split(".")
    first = [first, *of_kind(fields, first)][-1]
    return ["stages", first, *rest] if first in stages_of(fields) else [first, *rest]


def _explain(problem: ErrorDetails, fields: dict[str, Any]) -> str:
    path, message = [*map(str, problem["loc"])], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = f"no such key. {suggest(path[-1], _keys_in(path[:-1], fields))}"
    shown = path[1:] if path[:1] == ["stages"] and len(path) > 1 else path
    return f"{'.'.join(shown)}: {message}" if shown else message


def _keys_in(path: list[str], fields: dict[str, Any]) -> list[str]:
    section: type[BaseModel]
    match path:
        case []:
            return [*Recipe.model_fields, *stages_of(fields)]
        case ["model", *rest]:
            section = settings_class(fields["model"]["method"])
        case ["stages", name, *rest]:
            section = stage_class(fields["stages"][name]["kind"])
        case _:
            section, rest = Recipe, path
    for part in rest:
        inner = section.model_fields[part].annotation if part in section.model_fields else None
        section = inner if isinstance(inner, type) and issubclass(inner, BaseModel) else section
    return list(section.model_fields)

"""The shipped recipes and the user's, as YAML. Light enough for `fsl recipes` to be instant."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml

from fsl.errors import UsageError, suggest
from fsl.limits import MOST_YAML_BYTES, MOST_YAML_VALUES

_SHIPPED = Path(__file__).parent / "recipes"
# What format 1 meant by the names whose recipes have changed since, so that its runs resume.
_FORMAT1 = Path(__file__).parent / "format1"

Form = Literal["plain", "frozen", "format1"]
"""NAME-frozen trains only the head of NAME. Format 1 had no other form of such a recipe."""


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key, _ in node.value:
            if (name := str(key.value)) in keys:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            keys.add(name)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases can make a few lines stand for gigabytes, or for themselves."""
        waiting, values, characters = [node], 0, 0
        while waiting:
            values, inner = values + 1, waiting.pop().value
            if isinstance(inner, str):
                characters += len(inner)
            else:
                waiting += [
                    n for each in inner for n in (each if isinstance(each, tuple) else [each])
                ]
            if values + len(waiting) > MOST_YAML_VALUES or characters > MOST_YAML_BYTES:
                raise yaml.YAMLError(
                    f"with its aliases written out, it passes the limit of {MOST_YAML_VALUES:,} "
                    f"values or {MOST_YAML_BYTES:,} characters"
                )
        return super().construct_document(node)


# YAML 1.1 takes 1e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d*\.?\d+[eE][-+]\d+$"), list("-+0123456789.")
)


def _parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{origin} is not valid YAML: {error}") from error
    except RecursionError:
        raise UsageError(f"{origin} is nested too deeply.") from None


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise UsageError(f"Expected KEY=VALUE, such as shot=5, but got {assignment}.")
        overrides[key] = _parse_yaml(value, f"The value of {key}")
    return overrides


@cache
def shipped(folder: Path = _SHIPPED) -> dict[str, Path]:
    files = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def read_fields(name_or_file: str, kind: str, folder: Path) -> dict[str, Any]:
    """The user's file, or the one of that name in `folder`."""
    file = shipped(folder).get(name_or_file, Path(name_or_file))
    if not file.is_file():
        hint = suggest(name_or_file, shipped(folder))
        raise UsageError(f"{name_or_file} is neither a shipped {kind} nor a file. {hint}")
    if file.stat().st_size > MOST_YAML_BYTES:
        raise UsageError(f"{file} is past the limit of {MOST_YAML_BYTES:,} bytes for a {kind}.")
    fields = _parse_yaml(file.read_bytes(), file)
    if not isinstance(fields, dict):
        raise UsageError(f"{file} is not a {kind}. There are some to start from in {folder}.")
    return fields


def read_own_fields(name_or_file: str) -> dict[str, Any]:
    """Without those of a recipe that it extends."""
    return read_fields(name_or_file, "recipe", _SHIPPED)


def read_recipe(name_or_file: str, form: Form = "plain") -> dict[str, Any]:
    """A shipped recipe that has no such form is read as it is."""
    frozen, own = f"{name_or_file}-frozen", name_or_file
    if form != "plain" and frozen in shipped():
        own = frozen
    is_superseded = form == "format1" and own in shipped(_FORMAT1)
    fields = read_fields(own, "recipe", _FORMAT1 if is_superseded else _SHIPPED)
    if (parent := fields.pop("extends", None)) is None:
        return fields
    if not isinstance(parent, str) or parent not in shipped():
        hint = suggest(str(parent), shipped())
        raise UsageError(f"{name_or_file} extends {parent}, which is not a shipped recipe. {hint}")
    merged: dict[str, Any] = _merged(read_recipe(parent, form), fields)
    return merged


def _merged(inherited: Any, own: Any) -> Any:
    """Key by key, in the inherited order. A null removes what was inherited."""
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return own
    merged = inherited | {key: _merged(inherited.get(key), value) for key, value in own.items()}
    return {key: value for key, value in merged.items() if value is not None}

"""The shipped recipes and the user's, as YAML. Light enough for `fsl recipes` to be instant."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fsl.errors import UsageError, suggest

_SHIPPED = Path(__file__).parent / "recipes"


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UsageError(f"{origin} is not valid YAML: {error}") from error


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise UsageError(f"Expected KEY=VALUE, such as shot=5, but got {assignment}.")
        overrides[key] = _parse_yaml(value, f"The value of {key}")
    return overrides


def shipped() -> dict[str, Path]:
    files = sorted(_SHIPPED.rglob("*.yaml"))
    return {file.relative_to(_SHIPPED).with_suffix("").as_posix(): file for file in files}


def read_recipe(name_or_file: str) -> dict[str, Any]:
    file = shipped().get(name_or_file, Path(name_or_file))
    if not file.is_file():
        hint = suggest(name_or_file, shipped())
        raise UsageError(f"{name_or_file} is neither a shipped recipe nor a file. {hint}")
    fields = _parse_yaml(file.read_bytes(), file)
    if not isinstance(fields, dict):
        raise UsageError(
            f"{file} is not a recipe. `fsl recipes protonet` prints one to start from."
        )
    if (parent := fields.pop("extends", None)) is None:
        return fields
    if not isinstance(parent, str) or parent not in shipped():
        hint = suggest(str(parent), shipped())
        raise UsageError(f"{file} extends {parent}, which is not a shipped recipe. {hint}")
    merged: dict[str, Any] = _merged(read_recipe(parent), fields)
    return merged


def _merged(inherited: Any, own: Any) -> Any:
    """Key by key, in the inherited order. A null removes what was inherited."""
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return own
    merged = inherited | {key: _merged(inherited.get(key), value) for key, value in own.items()}
    return {key: value for key, value in merged.items() if value is not None}

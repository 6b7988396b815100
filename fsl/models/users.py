"""The user's own methods and backbones, which are named like `fsl_module:Name`."""

import hashlib
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

# A model's card holds such names, so without the prefix a file could import any module.
_NAME = re.compile(r"(fsl_\w+):(\w+)")
_checksums_at_import: dict[str, str] = {}


def is_users_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def users_object(name: str) -> object:
    """None if its module has no such thing. Raises ValueError if there is no such module."""
    module, _, own = name.partition(":")
    try:
        return getattr(_imported(module), own, None)
    except ModuleNotFoundError as error:
        raise ValueError(f"{name} needs {error.name} installed, or on PYTHONPATH") from error


def users_code(module: str) -> dict[str, str]:
    """The checksum of a module of the user's, so that the command is a new run after an edit."""
    return {} if module.startswith("fsl.") else {module: _checksum(sys.modules[module])}


def _imported(name: str) -> ModuleType:
    """As the file now is. A notebook would otherwise store an old version's results as the new."""
    if name not in sys.modules:
        importlib.invalidate_caches()
        _checksums_at_import[name] = _checksum(importlib.import_module(name))
    if _checksums_at_import.get(name) != (checksum := _checksum(module := sys.modules[name])):
        _checksums_at_import[name] = checksum
        # Python takes its bytecode for current if the file's size and second are the same.
        Path(importlib.util.cache_from_source(inspect.getfile(module))).unlink(missing_ok=True)
        del sys.modules[name]
    return importlib.import_module(name)


def _checksum(module: ModuleType) -> str:
    return hashlib.sha256(Path(inspect.getfile(module)).read_bytes()).hexdigest()

"""A hash of the code that computes something. Comments, docstrings and messages are left out."""

import ast
import functools
import sys
from collections.abc import Iterable
from pathlib import Path

import fsl
from fsl.records import digest

_ROOT = Path(fsl.__file__).parent.parent
_COMPUTING = tuple(
    f"fsl.{part}"
    for part in ("data", "distributed", "erasing", "evaluation", "models", "stages", "training")
)
# What these decide is in a key already, as settings and checksums, or is no part of an output.
_WITHOUT_EFFECT = {
    "fsl.data.depth",
    "fsl.data.decoding",
    "fsl.data.leaks",
    "fsl.data.manifest",
    "fsl.evaluation.sheets",
    "fsl.models.checks",
    "fsl.models.cost",
    "fsl.training.events",
}
# They import every method and backbone. A stage names those that it uses.
_REGISTRIES = {"fsl.models.methods", "fsl.models.backbones"}


def code_version(modules: Iterable[str]) -> str:
    """Of these modules, and of the engine's that they import."""
    found, waiting = dict[str, str](), list(modules)
    while waiting:
        if (name := waiting.pop()) not in found:
            # In a notebook, a user's module is edited and loaded again.
            found[name], imports = (_read if name.startswith("fsl.") else _read.__wrapped__)(name)
            waiting += () if name in _REGISTRIES else imports
    return digest({name: code for name, code in found.items() if name != "fsl.models.methods"})


@functools.cache
def _read(module: str) -> tuple[str, list[str]]:
    tree = ast.parse((_file(module) or Path(sys.modules[module].__file__ or "")).read_bytes())
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            imports += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    ours = (name for name in imports if name.startswith(_COMPUTING) and _file(name))
    return digest(ast.unparse(tree)), [name for name in ours if name not in _WITHOUT_EFFECT]


def _file(module: str) -> Path | None:
    path = _ROOT.joinpath(*module.split("."))
    return next((f for f in (path.with_suffix(".py"), path / "__init__.py") if f.is_file()), None)


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)

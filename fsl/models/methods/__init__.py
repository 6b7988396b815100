"""The methods, a file each. To add one, list it here: it then inherits the contract tests."""

import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, SerializeAsAny

from fsl.errors import suggest
from fsl.models.backbones import BACKBONES
from fsl.models.backbones.pretrained import TimmMaps
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.methods.can import Can, CanSettings
from fsl.models.methods.classifier import Classifier, ClassifierSettings
from fsl.models.methods.dense import Dense, DenseSettings
from fsl.models.methods.emd import Emd, EmdFcnSettings, EmdSampling, EmdSamplingSettings
from fsl.models.methods.forget_update import (
    CausalNetwork,
    ForgetUpdateSettings,
    TcnSettings,
    UpdateOnlySettings,
)
from fsl.models.methods.maml import Maml, MamlSettings
from fsl.models.methods.matchingnet import MatchingNet, MatchingNetSettings
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.methods.recurrent import GruSettings, LstmSettings, Recurrent
from fsl.models.methods.relationnet import RelationNet, RelationNetSettings
from fsl.models.methods.snail import Snail, SnailSettings

METHODS: dict[type[MethodSettings], Callable[[Any, Dimensions], Method]] = {
    CanSettings: Can,
    ClassifierSettings: Classifier,
    DenseSettings: Dense,
    EmdFcnSettings: Emd,
    EmdSamplingSettings: EmdSampling,
    ForgetUpdateSettings: CausalNetwork,
    GruSettings: Recurrent,
    LstmSettings: Recurrent,
    MamlSettings: Maml,
    MatchingNetSettings: MatchingNet,
    ProtoNetSettings: ProtoNet,
    RelationNetSettings: RelationNet,
    SnailSettings: Snail,
    TcnSettings: CausalNetwork,
    UpdateOnlySettings: CausalNetwork,
}

_SHIPPED = {settings.model_fields["method"].default: settings for settings in METHODS}
# A model's card names its method, so without the prefix a file could import any module.
_USERS_OWN = re.compile(r"(fsl_\w+):(\w+)")


def settings_class(method: object) -> type[MethodSettings]:
    """Raises ValueError if there is no such method."""
    if isinstance(method, str) and method in _SHIPPED:
        return _SHIPPED[method]
    own: type[MethodSettings] = get_type_hints(_users_method(str(method)))["settings"]
    return own


def _users_method(name: str) -> type[Method]:
    if not (match := _USERS_OWN.fullmatch(name)):
        raise ValueError(
            f"there is no method {name}. {suggest(name, _SHIPPED)} "
            "One of your own is named like fsl_module:Class"
        )
    try:
        found = getattr(importlib.import_module(match[1]), match[2], None)
    except ModuleNotFoundError as error:
        raise ValueError(f"{name} needs {error.name} installed, or on PYTHONPATH") from error
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise ValueError(f"{match[1]} has no subclass of Method called {match[2]}")
    return found


def parse_settings(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if "method" not in given:
        raise ValueError(f"it needs a method, such as {', '.join(_SHIPPED)}")
    return settings_class(given["method"]).model_validate(given)


AnyMethodSettings = Annotated[SerializeAsAny[MethodSettings], BeforeValidator(parse_settings)]


def build(settings: MethodSettings, dimensions: Dimensions) -> Method:
    if settings.method in _SHIPPED:
        return METHODS[type(settings)](settings, dimensions)
    return _users_method(settings.method)(settings, dimensions)


def users_code(module: str) -> dict[str, str]:
    """The checksum of a module of the user's, so that the command is a new run after an edit."""
    if module.startswith("fsl."):
        return {}
    return {
        module: hashlib.sha256(Path(inspect.getfile(sys.modules[module])).read_bytes()).hexdigest()
    }


def is_users(settings: MethodSettings) -> bool:
    return settings.method not in _SHIPPED


def modules_of(settings: MethodSettings) -> list[str]:
    """Those of its method and of its backbone."""
    method = _users_method(settings.method) if is_users(settings) else METHODS[type(settings)]
    backbone = BACKBONES.get(settings.backbone, TimmMaps)
    return [part.__module__ for part in (method, getattr(backbone, "func", backbone))]

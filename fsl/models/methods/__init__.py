"""The methods, a file each. To add one, list it here: it then inherits the contract tests."""

from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, SerializeAsAny

from fsl.errors import suggest
from fsl.models.backbones import modules_of_backbone
from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.methods.baseline_plus import BaselinePlus, BaselinePlusSettings
from fsl.models.methods.bi_frn import BiFrn, BiFrnSettings
from fsl.models.methods.can import Can, CanSettings
from fsl.models.methods.classifier import Classifier, ClassifierSettings
from fsl.models.methods.deepbdc import DeepBdc, DeepBdcSettings
from fsl.models.methods.dense import Dense, DenseSettings
from fsl.models.methods.dn4 import Dn4, Dn4Settings
from fsl.models.methods.emd import Emd, EmdFcnSettings, EmdSampling, EmdSamplingSettings
from fsl.models.methods.feat import Feat, FeatSettings
from fsl.models.methods.forget_update import (
    CausalNetwork,
    ForgetUpdateSettings,
    TcnSettings,
    UpdateOnlySettings,
)
from fsl.models.methods.frn import Frn, FrnSettings
from fsl.models.methods.maml import Maml, MamlSettings
from fsl.models.methods.matchingnet import MatchingNet, MatchingNetSettings
from fsl.models.methods.meta_baseline import MetaBaseline, MetaBaselineSettings
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.methods.recurrent import GruSettings, LstmSettings, Recurrent
from fsl.models.methods.relationnet import RelationNet, RelationNetSettings
from fsl.models.methods.snail import Snail, SnailSettings
from fsl.models.users import is_users_name, users_object

METHODS: dict[type[MethodSettings], Callable[[Any, Dimensions], Method]] = {
    BaselinePlusSettings: BaselinePlus,
    BiFrnSettings: BiFrn,
    CanSettings: Can,
    ClassifierSettings: Classifier,
    DeepBdcSettings: DeepBdc,
    DenseSettings: Dense,
    Dn4Settings: Dn4,
    EmdFcnSettings: Emd,
    EmdSamplingSettings: EmdSampling,
    FeatSettings: Feat,
    ForgetUpdateSettings: CausalNetwork,
    FrnSettings: Frn,
    GruSettings: Recurrent,
    LstmSettings: Recurrent,
    MamlSettings: Maml,
    MatchingNetSettings: MatchingNet,
    MetaBaselineSettings: MetaBaseline,
    ProtoNetSettings: ProtoNet,
    RelationNetSettings: RelationNet,
    SnailSettings: Snail,
    TcnSettings: CausalNetwork,
    UpdateOnlySettings: CausalNetwork,
}

_SHIPPED = {settings.model_fields["method"].default: settings for settings in METHODS}


def settings_class(method: object) -> type[MethodSettings]:
    """Raises ValueError if there is no such method."""
    if isinstance(method, str) and method in _SHIPPED:
        return _SHIPPED[method]
    own: type[MethodSettings] = get_type_hints(_users_method(str(method)))["settings"]
    return own


def _users_method(name: str) -> type[Method]:
    if not is_users_name(name):
        raise ValueError(
            f"there is no method {name}. {suggest(name, _SHIPPED)} "
            "One of your own is named like fsl_module:Class, in a file that begins with fsl_"
        )
    if not (isinstance(found := users_object(name), type) and issubclass(found, Method)):
        module, _, own = name.partition(":")
        raise ValueError(f"{module} has no subclass of Method called {own}")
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


def is_users(settings: MethodSettings) -> bool:
    return settings.method not in _SHIPPED


def modules_of(settings: MethodSettings) -> list[str]:
    """Those of its method and of its backbone."""
    method = _users_method(settings.method) if is_users(settings) else METHODS[type(settings)]
    return [method.__module__, *modules_of_backbone(settings.backbone)]


def users_modules(settings: MethodSettings) -> list[str]:
    names = filter(is_users_name, (settings.method, settings.backbone))
    return sorted({name.partition(":")[0] for name in names})

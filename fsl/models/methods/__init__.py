"""The methods, a file each. To add one, list it here: it then inherits the contract tests."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.methods.can import Can, CanSettings
from fsl.models.methods.classifier import Classifier, ClassifierSettings
from fsl.models.methods.dense import Dense, DenseSettings
from fsl.models.methods.emd import Emd, EmdFcnSettings, EmdSampling, EmdSamplingSettings
from fsl.models.methods.forget_update import ForgetUpdate, ForgetUpdateSettings
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings

METHODS: dict[type[MethodSettings], Callable[[Any, Dimensions], Method]] = {
    CanSettings: Can,
    ClassifierSettings: Classifier,
    DenseSettings: Dense,
    EmdFcnSettings: Emd,
    EmdSamplingSettings: EmdSampling,
    ForgetUpdateSettings: ForgetUpdate,
    ProtoNetSettings: ProtoNet,
}

AnyMethodSettings = Annotated[
    CanSettings
    | ClassifierSettings
    | DenseSettings
    | EmdFcnSettings
    | EmdSamplingSettings
    | ForgetUpdateSettings
    | ProtoNetSettings,
    Field(discriminator="method"),
]


def build(settings: MethodSettings, dimensions: Dimensions) -> Method:
    return METHODS[type(settings)](settings, dimensions)

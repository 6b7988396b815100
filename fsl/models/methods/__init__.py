"""The methods, a file each. To add one, list it here: it then inherits the contract tests."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from fsl.models.methods.base import Dimensions, Method, MethodSettings
from fsl.models.methods.classifier import Classifier, ClassifierSettings
from fsl.models.methods.forget_update import ForgetUpdate, ForgetUpdateSettings
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings

METHODS: dict[type[MethodSettings], Callable[[Any, Dimensions], Method]] = {
    ClassifierSettings: Classifier,
    ForgetUpdateSettings: ForgetUpdate,
    ProtoNetSettings: ProtoNet,
}

AnyMethodSettings = Annotated[
    ClassifierSettings | ForgetUpdateSettings | ProtoNetSettings, Field(discriminator="method")
]


def build(settings: MethodSettings, dimensions: Dimensions) -> Method:
    return METHODS[type(settings)](settings, dimensions)

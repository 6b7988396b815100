"""A pretrained backbone as a model: cosine prototypes on its weights, with no training."""

import hashlib

import torch

from fsl.data.images import Preprocessing
from fsl.data.leaks import TrainedOn
from fsl.errors import UsageError
from fsl.models.backbones import check_exists, is_pretrained, own_image_size
from fsl.models.backbones.pretrained import USUAL_SIZE, TimmMaps
from fsl.models.methods import users_modules
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import is_intact, save_model, serialised
from fsl.models.users import is_users_name, users_code
from fsl.records import digest
from fsl.storage import Location

# Of the cosines: the most likely one for DINOv2-small on miniImageNet's validation classes.
_SCALE = 24.0


def pretrained_model(
    name: str, cache: Location, image_size: int | None = None, format1: bool = False
) -> Location:
    """Its folder. Only the first use downloads anything.

    With `format1`, it is the model that embedded a saved support of format 1.
    """
    try:
        check_exists(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if not is_pretrained(name):
        raise UsageError(f"{name} has random weights. Train it first, with model.backbone={name}.")
    settings = {"backbone": name, "features": "pooled", "scale": _SCALE}
    size = Dimensions(image_size=image_size or USUAL_SIZE, way=5, base_classes=0)
    key = digest(settings, size.image_size)
    if not format1:
        reading = Preprocessing(framing="whole", colour_profiles=True, ranges={})
        side = image_size or own_image_size(name) or USUAL_SIZE
        changes = {"image_size": side, "preprocessing": reading, "as_published": True}
        key = digest(settings, size := size.model_copy(update=changes))
    if is_users_name(name):
        return _users_model(ProtoNetSettings.model_validate(settings), size, cache)
    folder = cache / f"pretrained/{key[:20]}"
    if not is_intact(folder):
        model = ProtoNet(ProtoNetSettings.model_validate(settings), size)
        published = TimmMaps(name, size.image_size, size.as_published, download=True)
        model.backbone.layers[0].load_state_dict(published.state_dict())
        save_model(model, folder, shot=1, recipe={}, trained_on=TrainedOn())
    return folder


def _users_model(settings: ProtoNetSettings, size: Dimensions, cache: Location) -> Location:
    """Named after its code and weights, which may change. What they have seen is not known."""
    # A part that its constructor draws must not make a new model each time.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = ProtoNet(settings, size)
    code = [users_code(module) for module in users_modules(settings)]
    key = digest(settings, size, code, hashlib.sha256(serialised(model)).hexdigest())
    if not is_intact(folder := cache / f"pretrained/{key[:20]}"):
        save_model(model, folder, shot=1, recipe={}, trained_on=TrainedOn(is_complete=False))
    return folder

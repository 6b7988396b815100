"""`timm/NAME` as a model: cosine prototypes on the published weights, with no training."""

from fsl.data.images import Preprocessing
from fsl.data.leaks import TrainedOn
from fsl.errors import UsageError
from fsl.models.backbones.pretrained import USUAL_SIZE, TimmMaps, configuration, native_size
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import is_intact, save_model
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
        configuration(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings = {"backbone": name, "features": "pooled", "scale": _SCALE}
    size = Dimensions(image_size=image_size or USUAL_SIZE, way=5, base_classes=0)
    key = digest(settings, size.image_size)
    if not format1:
        reading = Preprocessing(framing="whole", colour_profiles=True, ranges={})
        changes = {"image_size": image_size or native_size(name), "preprocessing": reading}
        size = size.model_copy(update=changes | {"as_published": True})
        key = digest(settings, size)
    folder = cache / f"pretrained/{key[:20]}"
    if not is_intact(folder):
        model = ProtoNet(ProtoNetSettings.model_validate(settings), size)
        published = TimmMaps(name, size.image_size, size.as_published, download=True)
        model.backbone.layers[0].load_state_dict(published.state_dict())
        save_model(model, folder, shot=1, recipe={}, trained_on=TrainedOn())
    return folder

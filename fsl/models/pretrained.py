"""`timm/NAME` as a model: cosine prototypes on the published weights, with no training."""

from fsl.errors import UsageError
from fsl.models.backbones.pretrained import IMAGE_SIZE, TimmMaps, configuration
from fsl.models.methods.base import Dimensions
from fsl.models.methods.protonet import ProtoNet, ProtoNetSettings
from fsl.models.saving import CARD, save_model
from fsl.records import digest
from fsl.storage import Location

# Of the cosines: the most likely one for DINOv2-small on miniImageNet's validation classes.
_SCALE = 24.0


def pretrained_model(name: str, cache: Location, image_size: int = IMAGE_SIZE) -> Location:
    """Its folder. Only the first use downloads anything."""
    settings = {"backbone": name, "features": "pooled", "scale": _SCALE}
    folder = cache / f"pretrained/{digest(settings, image_size)[:20]}"
    if not (folder / CARD).read_if_present():
        try:
            configuration(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        size = Dimensions(image_size=image_size, way=5, base_classes=0)
        model = ProtoNet(ProtoNetSettings.model_validate(settings), size)
        published = TimmMaps(name, image_size, download=True)
        model.backbone.layers[0].load_state_dict(published.state_dict())
        save_model(model, folder, shot=1, recipe={})
    return folder

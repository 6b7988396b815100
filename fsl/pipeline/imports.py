"""The user's models and ONNX files: checked, and copied to where every worker can read them."""

import hashlib
from collections.abc import Callable

from fsl.data.manifest import Split
from fsl.erasing.inpainters import OnnxInpainter
from fsl.errors import UsageError
from fsl.home import home
from fsl.models.backbones import Backbone
from fsl.models.backbones.pretrained import configuration, is_timm
from fsl.models.methods import users_code
from fsl.models.methods.base import BackboneSettings, Method
from fsl.models.pretrained import pretrained_model
from fsl.models.saving import import_model, load_model, read_card
from fsl.pipeline.recipe import Recipe
from fsl.pipeline.stage_settings import EraseStage, ModelStage
from fsl.storage import Location, locate


def find_start(name: str, recipe: Recipe, find_model: Callable[[str], Location]) -> Location:
    """On the driver, so that the workers need not reach the hub."""
    return (
        pretrained_model(name, locate(home()), recipe.image_size)
        if is_timm(name)
        else find_model(name)
    )


def import_inputs(
    recipe: Recipe, train: Split, storage: Location, starts: dict[str, Location]
) -> tuple[dict[str, Location], dict[str, str]]:
    """The copies, by the names that the recipe gives them, and their checksums."""
    copies, checksums = {}, {}
    for name, stage in recipe.stages.items():
        start = recipe.start_of(name)
        network: BackboneSettings = recipe.model
        classes = len(train.classes)
        if start and (folder := starts.get(start)):
            model = load_model(folder)
            network, classes = model.settings, model.dimensions.base_classes
            if isinstance(stage, ModelStage):
                _check_same_backbone(folder, model, recipe)
            elif not model.settings.classifies:
                raise UsageError(
                    f"{folder} has no classifier of base classes to give activation maps. "
                    "Use the model of a classify stage, or one that has the global loss."
                )
            copies[start] = import_model(folder, storage)
            checksums[f"{name}_start"] = read_card(copies[start]).weights_sha256
        if isinstance(stage, ModelStage):
            checksums |= users_code(recipe.model_of(name))
        if isinstance(stage, EraseStage):
            _check_maps(name, stage, network, classes, recipe.image_size)
            if file := stage.onnx_file:
                content = _read_inpainter(locate(file), recipe.image_size)
                checksums[f"{name}_inpainter"] = sha256 = hashlib.sha256(content).hexdigest()
                copies[file] = storage / f"imports/{sha256[:20]}.onnx"
                copies[file].write(content)
    return copies, checksums


def _check_same_backbone(folder: Location, model: Method, recipe: Recipe) -> None:
    theirs, ours, size = model.settings, recipe.model, model.dimensions.image_size
    if theirs.backbone != ours.backbone or (
        theirs.width != ours.width and not is_timm(ours.backbone)
    ):
        raise UsageError(
            f"{folder} has another backbone than the recipe. To start from it, set "
            f"model.backbone={theirs.backbone} model.width={theirs.width}."
        )
    if (
        is_timm(ours.backbone)
        and configuration(ours.backbone).fixed_input_size
        and size != recipe.image_size
    ):
        raise UsageError(f"{folder} reads only images of {size} px. Set image_size={size}.")


def _check_maps(
    name: str, stage: EraseStage, network: BackboneSettings, classes: int, size: int
) -> None:
    if stage.k > classes:
        raise UsageError(
            f"Each copy hides one of the classifier's classes, and it has {classes}. "
            f"Lower {name}.k from {stage.k}."
        )
    try:
        has_places = Backbone(network.backbone, network.width, size).map_shape[1] > 1
    except RuntimeError:
        has_places = False
    if not has_places:
        raise UsageError(
            f"At {size} px, {network.backbone} makes no activation map of several positions, so "
            "no hole could be cut. Raise image_size."
        )


def _read_inpainter(file: Location, size: int) -> bytes:
    content = file.read_if_present()
    if content is None:
        raise UsageError(f"The inpainter {file} does not exist.")
    OnnxInpainter(content, file).check(size)
    return content

"""A model on storage: a folder of safetensors weights and JSON. Loading runs no pickled code."""

import copy
import hashlib
import json
import math
from typing import Any

import safetensors.torch
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from fsl.data.leaks import TrainedOn
from fsl.errors import DamagedError, UsageError
from fsl.models.methods import AnyMethodSettings, build, settings_class, users_modules
from fsl.models.methods.base import Dimensions, Method
from fsl.records import Record, digest
from fsl.storage import Location

CARD, WEIGHTS = "model.json", "model.safetensors"
FILES = (WEIGHTS, CARD)
"""The card last, as it says that a model is there."""

_PROBE_VALUES, _PROBE_TOLERANCE = 64, 1e-3
_REMEDY = "Copy the model again, or give the command that trained it again."


class ModelCard(Record):
    model: AnyMethodSettings
    dimensions: Dimensions
    """With the normalisation, which is among the weights, this is all the preprocessing."""
    shot: int
    """What it was chosen for. Any other works too."""
    weights_sha256: str
    recipe: dict[str, Any]
    trained_on: TrainedOn | None = None
    """None in format 1."""
    probe: list[float] | None = None
    """If the user's code is part of it: what that made of fixed images."""

    @model_validator(mode="before")
    @classmethod
    def _keep_what_format1_did(cls, given: Any) -> Any:
        if given.get("format_version") != 1 or "method" not in given.get("model", {}):
            return given
        implied = settings_class(given["model"]["method"]).implied_by_format1
        return given | {"model": implied | given["model"]}


def portable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts, and that later training steps do not change."""
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def serialised(network: nn.Module) -> bytes:
    return safetensors.torch.save(portable(network.state_dict()))


def save_weights(network: nn.Module, file: Location) -> str:
    """Returns their SHA-256."""
    weights = serialised(network)
    file.write(weights)
    return hashlib.sha256(weights).hexdigest()


def load_weights(network: nn.Module, file: Location, sha256: str) -> None:
    weights = file.read_if_present() or b""
    if hashlib.sha256(weights).hexdigest() != sha256:
        raise UsageError(f"{file} is missing or damaged. {_REMEDY}")
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise UsageError(
            f"{file} does not hold the network that its card describes. To put another head on a "
            "backbone, train that head: set the stage's `start` to this model."
        ) from error


def save_model(
    model: Method,
    folder: Location,
    shot: int,
    recipe: dict[str, Any],
    trained_on: TrainedOn | None = None,
) -> None:
    card = ModelCard.model_validate(
        {
            "model": model.settings,
            "dimensions": model.dimensions,
            "shot": shot,
            "weights_sha256": save_weights(model, folder / WEIGHTS),
            "recipe": recipe,
            "trained_on": trained_on,
            "probe": _probe(copy.deepcopy(model).cpu()) if users_modules(model.settings) else None,
        }
    )
    card.store(folder / CARD)


def read_card(folder: Location) -> ModelCard:
    try:
        card = ModelCard.load(folder / CARD)
    except DamagedError as error:
        raise DamagedError(f"{error}\n{_REMEDY}") from error
    if card is None:
        raise UsageError(f"{folder} is not a model folder: it has no {CARD}.")
    return card


def is_intact(folder: Location, files: tuple[str, ...] = FILES) -> bool:
    """Whether it has the weights that its card describes."""
    weights, card = (folder / name for name in files)
    try:
        return bool(
            json.loads(card.read())["weights_sha256"] == hashlib.sha256(weights.read()).hexdigest()
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def load_model(folder: Location) -> Method:
    """On the CPU, ready for evaluation."""
    card = read_card(folder)
    model = build(card.model, card.dimensions)
    edited = (
        f"{' or '.join(users_modules(card.model))} no longer computes what {folder} was trained "
        "with. Undo the edit, and give the new version another name. Or train again."
    )
    try:
        load_weights(model, folder / WEIGHTS, card.weights_sha256)
    except UsageError as error:
        if users_modules(card.model) and is_intact(folder):
            raise UsageError(edited) from error
        raise
    if card.probe:
        found = _probe(model)
        tolerance = _PROBE_TOLERANCE * math.hypot(*card.probe)
        if len(found) != len(card.probe) or math.dist(found, card.probe) > tolerance:
            raise UsageError(edited)
    return model.eval()


@torch.no_grad()
def _probe(model: Method) -> list[float]:
    """Not a checksum of the code, which a comment or a second network in its file would change."""
    way, side = model.dimensions.way, model.dimensions.image_size
    images = torch.rand(way + 1, 3, side, side, generator=torch.Generator().manual_seed(0))
    features = model.eval().embed(images)[None]
    task = model.adapt(features[:, :way], torch.arange(way)[None], way)
    parts = (part.flatten().float() for part in (features, model.score(task, features[:, way:])))
    samples = (part[:: 1 + len(part) // _PROBE_VALUES].nan_to_num(0, 0, 0) for part in parts)
    return torch.cat([functional.normalize(sample, dim=0) for sample in samples]).tolist()


def import_model(source: Location, storage: Location) -> Location:
    """A copy under `storage`, in a folder that is named after its content."""
    dest = storage / f"imports/{digest(read_card(source))[:20]}"
    if not is_intact(dest):
        copy_model(source, dest)
    return dest


def copy_model(source: Location, dest: Location) -> None:
    for name in FILES:
        (dest / name).write((source / name).read())

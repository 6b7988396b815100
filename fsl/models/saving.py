"""A model on storage: a folder of safetensors weights and JSON. Loading runs no pickled code."""

import hashlib
import json
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from fsl.data.leaks import TrainedOn
from fsl.errors import DamagedError, UsageError
from fsl.models.methods import AnyMethodSettings, build
from fsl.models.methods.base import Dimensions, Method
from fsl.records import Record, digest
from fsl.storage import Location

CARD, WEIGHTS = "model.json", "model.safetensors"
FILES = (WEIGHTS, CARD)
"""The card last, as it says that a model is there."""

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
    load_weights(model, folder / WEIGHTS, card.weights_sha256)
    return model.eval()


def import_model(source: Location, storage: Location) -> Location:
    """A copy under `storage`, in a folder that is named after its content."""
    copy = storage / f"imports/{digest(read_card(source))[:20]}"
    if not is_intact(copy):
        copy_model(source, copy)
    return copy


def copy_model(source: Location, dest: Location) -> None:
    for name in FILES:
        (dest / name).write((source / name).read())

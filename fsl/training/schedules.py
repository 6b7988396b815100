"""How a stage is optimised, and its learning rate at each step."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from fsl.limits import Count, Steps
from fsl.records import Settings

_USUAL_DECAY = {"plateau": 0.9, "step": 0.1}
_Factor = Annotated[float, Field(gt=0, le=1)]


class Optimisation(Settings):
    steps: Steps
    optimizer: Literal["sgd", "adam", "muon"] = "sgd"
    lr: PositiveFloat
    momentum: float = Field(0.9, gt=0, lt=1)
    """Nesterov's for SGD and Muon, and the first beta for Adam."""
    weight_decay: float = Field(5e-4, ge=0)
    """Decoupled for Adam. Biases and norms have none."""
    backbone_rate: PositiveFloat = 1.0
    """The share of `lr` at which the backbone learns."""
    muon_rate: PositiveFloat = 0.2
    """For `muon`: the share of `lr` at which the backbone's convolutions learn."""
    muon_decay: float = Field(0.02, ge=0)
    """For `muon`: their weight decay, which is decoupled."""
    head_lr: PositiveFloat | None = None
    """If set, the head learns by AdamW from this rate, whatever the backbone's optimiser is."""
    head_decay: float = Field(0.01, ge=0)
    """With `head_lr`: the head's weight decay."""
    clip: PositiveFloat | None = None
    """The largest norm of the gradient. With `head_lr`, of the head's."""
    schedule: Literal["cosine", "step", "plateau"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the steps in which the rate rises from zero."""
    milestones: tuple[float, ...] = (0.6, 0.85)
    """For `step`: the shares of the steps after which the rate falls."""
    patience: Count = 7
    """For `plateau`: the validation rounds without gain after which the rate falls."""
    decay: _Factor | tuple[_Factor, ...] | None = None
    """What a fall multiplies the rate by, or what each does. If unset, 0.1 or 0.9 by schedule."""
    validations: Count = 5
    """Rounds, evenly spaced. The last follows the last step."""

    @model_validator(mode="after")
    def _check_decays(self) -> Self:
        listed = isinstance(self.decay, tuple) and len(self.decay) != len(self.milestones)
        if listed and self.schedule == "step":
            raise ValueError("decay lists another number of falls than milestones does")
        return self

    def rate(self, step: int, accuracies: list[float]) -> float:
        """The rate at `step`, counted from 0, given the validation rounds so far."""
        warmup = math.ceil(self.warmup * self.steps)
        rising = min(1.0, (step + 1) / (warmup + 1))
        if self.schedule == "cosine":
            progress = max(0, step - warmup) / max(1, self.steps - warmup)
            return self.lr * rising * (1 + math.cos(math.pi * progress)) / 2
        if self.schedule == "step":
            falls = sum(step >= share * self.steps for share in self.milestones)
        else:
            falls = _plateaus(accuracies, self.patience)
        if isinstance(self.decay, tuple):
            return self.lr * rising * math.prod(self.decay[:falls])
        return self.lr * rising * (self.decay or _USUAL_DECAY[self.schedule]) ** falls

    def validates_after(self, steps_done: int) -> bool:
        rounds = self.validations
        return steps_done * rounds // self.steps > (steps_done - 1) * rounds // self.steps


def _plateaus(accuracies: list[float], patience: int) -> int:
    best, stalled, count = -math.inf, 0, 0
    for accuracy in accuracies:
        stalled = 0 if accuracy > best else stalled + 1
        best = max(best, accuracy)
        if stalled == patience:
            stalled, count = 0, count + 1
    return count

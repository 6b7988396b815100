"""How a stage is optimised, and its learning rate at each step."""

import math
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fsl.records import Settings

_USUAL_DECAY = {"plateau": 0.9, "step": 0.1}


class Optimisation(Settings):
    steps: PositiveInt
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: PositiveFloat
    momentum: float = Field(0.9, gt=0, lt=1)
    """Nesterov's for SGD, and the first beta for Adam."""
    weight_decay: float = Field(5e-4, ge=0)
    """Decoupled for Adam. Biases and norms have none."""
    clip: PositiveFloat | None = None
    """The largest norm of the gradient."""
    schedule: Literal["cosine", "step", "plateau"] = "cosine"
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the steps in which the rate rises from zero."""
    milestones: tuple[float, ...] = (0.6, 0.85)
    """For `step`: the shares of the steps after which the rate falls."""
    patience: PositiveInt = 7
    """For `plateau`: the validation rounds without gain after which the rate falls."""
    decay: float | None = Field(None, gt=0, le=1)
    """What a fall multiplies the rate by. If unset, 0.1 for `step` and 0.9 for `plateau`."""
    validations: PositiveInt = 5
    """Rounds, evenly spaced. The last follows the last step."""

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

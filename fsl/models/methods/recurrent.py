"""A GRU or an LSTM over a query's channel vector sequence: the forget-update paper's Table 5."""

from typing import Literal

import torch
from torch import Tensor, nn

from fsl.limits import Width
from fsl.models.methods.base import Dimensions
from fsl.models.methods.channel_vectors import (
    SequenceMethod,
    SequenceSettings,
    classes_by_step,
    predictor,
    sequences,
)
from fsl.models.precision import widen

_LAYERS = 2
# So that the first channels are still there at the last step.
_KEEPING_BIAS = 3.0


class RecurrentSettings(SequenceSettings):
    hidden: Width = 512


class GruSettings(RecurrentSettings):
    method: Literal["gru"] = "gru"


class LstmSettings(RecurrentSettings):
    method: Literal["lstm"] = "lstm"


class Recurrent(SequenceMethod):
    def __init__(self, settings: RecurrentSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        kind, hidden = nn.GRU if settings.method == "gru" else nn.LSTM, settings.hidden
        self.network = kind(self.step_width, hidden, _LAYERS, batch_first=True)
        with torch.no_grad():
            for layer in range(_LAYERS):
                # In both, the second gate keeps the state.
                self.network.get_parameter(f"bias_hh_l{layer}")[hidden : 2 * hidden] += (
                    _KEEPING_BIAS
                )
        self.predictor = predictor(hidden, dimensions.way)

    def score(self, task: Tensor, queries: Tensor) -> Tensor:
        states, _ = self.network(sequences(classes_by_step(task), queries).flatten(0, 1))
        return widen(self.predictor(states[:, -1])).view(*queries.shape[:2], -1)

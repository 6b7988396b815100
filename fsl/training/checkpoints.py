"""All that a resume needs, in one safetensors file that is replaced whole.

Batches are a function of the seed and the step, and the rate of the step and the validation
rounds, so neither a sampler nor a scheduler has state to keep.
"""

from dataclasses import dataclass, field

import safetensors.torch
import torch
from pydantic import ConfigDict, Field
from safetensors import SafetensorError
from torch import Tensor, nn

from fsl.errors import UsageError
from fsl.models.saving import portable
from fsl.records import Record
from fsl.reports import Score
from fsl.storage import Location
from fsl.training.optimizers import Optimizer


class Progress(Record):
    model_config = ConfigDict(frozen=False)

    step: int = 0
    validations: list[Score] = Field(default_factory=list)
    step_seconds: float = 0.0
    """Spent on steps, waiting for data included."""
    cpu_seconds: float = 0.0
    """Of all workers, loading and validation included."""

    @property
    def best(self) -> Score:
        """The latest of the best rounds."""
        return max(reversed(self.validations), key=lambda score: score.accuracy)


@dataclass
class State:
    model: nn.Module
    optimizer: Optimizer
    progress: Progress = field(default_factory=Progress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, file: Location) -> None:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best_weights.items()}
        for name, parameter in self.model.named_parameters():
            for slot, value in self.optimizer.state.get(parameter, {}).items():
                tensors[f"optimizer/{name}/{slot}"] = value
        # A tensor, because safetensors cannot read its own metadata from bytes.
        text = bytearray(self.progress.model_dump_json().encode())
        tensors["progress"] = torch.frombuffer(text, dtype=torch.uint8)
        file.write(safetensors.torch.save(portable(tensors)))

    def restore(self, file: Location) -> None:
        """Continue from the checkpoint, if there is one."""
        content = file.read_if_present()
        if content is None:
            return
        try:
            tensors = safetensors.torch.load(content)
        except SafetensorError as error:
            raise UsageError(
                f"{file} is damaged. Remove it, and its stage starts again."
            ) from error

        def below(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.progress = Progress.parse(tensors["progress"].numpy().tobytes(), file)
        self.best_weights = below("best/")
        self.model.load_state_dict(below("model/"))
        for name, parameter in self.model.named_parameters():
            for slot, value in below(f"optimizer/{name}/").items():
                # Fused optimisers assume, without checking, that state has its parameter's layout.
                like = parameter if value.shape == parameter.shape else value
                restored = torch.empty_like(like, device=parameter.device).copy_(value)
                self.optimizer.state[parameter][slot] = restored

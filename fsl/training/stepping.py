"""One optimiser step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fsl.data.feed import Batch
from fsl.hardware import Hardware
from fsl.records import Settings
from fsl.team import Team
from fsl.training.muon import Muon
from fsl.training.objective import Objective
from fsl.training.schedules import Optimisation

# Libraries tune themselves and optimisers allocate in the first steps, which cannot be captured.
_STEPS_BEFORE_CAPTURE = 3


class GpuSettings(Settings):
    """Off until they have been tested on a GPU. A CPU ignores them."""

    graph: bool = False
    """With one worker, replay the whole step as a CUDA graph."""
    compile: bool = False


class Stepper:
    """Nothing in a step waits for the GPU."""

    def __init__(
        self,
        objective: Objective,
        settings: Optimisation,
        hardware: Hardware,
        team: Team,
        gpu: GpuSettings,
    ) -> None:
        self._hardware, self._clip = hardware, settings.clip
        self.optimizer = _optimizer(objective, settings, hardware)
        self._parameters = [p for p in objective.parameters() if p.requires_grad]
        module: nn.Module = objective
        if team.size > 1:
            # Batch norm is per worker. The loop averages its statistics when they are needed.
            module = DistributedDataParallel(
                objective, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self._loss: Callable[[Batch], Tensor] = (
            torch.compile(module, dynamic=False) if hardware.is_gpu and gpu.compile else module
        )
        graphed = hardware.is_gpu and gpu.graph and team.size == 1
        self._run = _Graphed(self._step) if graphed else self._step

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """The batch's loss before the step. The next call may overwrite it."""
        for group in self.optimizer.param_groups:
            if self._hardware.is_gpu:
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]
        return self._run(batch)

    def _step(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        with self._hardware.autocast():
            loss = self._loss(batch)
        loss.backward()
        if self._clip:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        self.optimizer.step()
        return loss.detach()


class _Graphed:
    """Replays `step` as a CUDA graph: few-shot batches are so small that launches dominate."""

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                loss = self._step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            self._inputs = batch.tensors()
            # thread_local, because the next window may be loading onto the GPU meanwhile.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._output = self._step(batch)
        else:
            for captured, new in zip(self._inputs, batch.tensors(), strict=True):
                captured.copy_(new)
        self._graph.replay()
        return self._output


def _optimizer(
    objective: Objective, settings: Optimisation, hardware: Hardware
) -> torch.optim.Optimizer:
    factors = objective.rate_factors() | {"backbone": settings.backbone_rate}
    members: dict[tuple[float, float, bool], list[Tensor]] = {}
    for name, parameter in objective.model.named_parameters():
        part = name.partition(".")[0]
        if settings.optimizer == "muon" and part == "backbone" and parameter.ndim > 1:
            treatment = settings.muon_rate * factors[part], settings.muon_decay, True
        else:
            treatment = factors.get(part, 1.0), settings.weight_decay * (parameter.ndim > 1), False
        if parameter.requires_grad:
            members.setdefault(treatment, []).append(parameter)
    groups: list[dict[str, Any]] = [
        {
            "params": parameters,
            "factor": factor,
            "weight_decay": decay,
            "orthogonal": orthogonal,
            # A number would be frozen into a CUDA graph.
            "lr": torch.zeros((), device=hardware.device) if hardware.is_gpu else 0.0,
        }
        for (factor, decay, orthogonal), parameters in members.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, nesterov=True, fused=True)
    if settings.optimizer == "muon":
        return Muon(groups, settings.momentum, hardware.dtype)
    betas = (settings.momentum, 0.999)
    return torch.optim.AdamW(groups, betas=betas, fused=True, capturable=hardware.is_gpu)

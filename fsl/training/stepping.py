"""One optimiser step."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fsl.data.feed import Batch
from fsl.hardware import Hardware
from fsl.records import Settings
from fsl.team import Team
from fsl.training.graphs import Graphed, Step
from fsl.training.muon import Muon
from fsl.training.objective import Objective
from fsl.training.schedules import Optimisation


class GpuSettings(Settings):
    """A CPU ignores them."""

    graph: bool = True
    """With one worker, replay the whole step as a CUDA graph, if it can be."""
    compile: bool = False
    """Off, as every stage and every trial would wait for the compiler."""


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
        eager = partial(self._step, module)
        self._run: Step = eager
        if hardware.is_gpu and gpu.compile:
            self._run = partial(self._step, torch.compile(module, dynamic=False))
        if hardware.is_gpu and gpu.graph and team.size == 1:
            self._run = Graphed(self._run, eager)

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """The batch's loss before the step. The next call may overwrite it."""
        for group in self.optimizer.param_groups:
            if self._hardware.is_gpu:
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]
        return self._run(batch)

    def _step(self, loss_of: Step, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        with self._hardware.autocast():
            loss = loss_of(batch)
        loss.backward()
        if self._clip:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        self.optimizer.step()
        return loss.detach()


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

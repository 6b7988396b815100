"""A stage's optimiser: which parameters learn by which rule, at what share of the rate."""

from typing import Any

import torch
from torch import Tensor, nn

from fsl.hardware import Hardware
from fsl.training.muon import Muon
from fsl.training.objective import Objective
from fsl.training.schedules import Optimisation

# The classifier of the base classes is no part of the head: it serves only to teach the backbone.
_NOT_OF_THE_HEAD = ("backbone", "linear")


class Optimizer:
    """torch's optimisers as one, since the head may have its own."""

    def __init__(self, objective: Objective, settings: Optimisation, hardware: Hardware) -> None:
        self._settings, self._hardware = settings, hardware
        self._factors = objective.rate_factors() | {"backbone": settings.backbone_rate}
        rest = {name: p for name, p in objective.model.named_parameters() if p.requires_grad}
        self._parts: list[torch.optim.Optimizer] = []
        self._clipped = list(rest.values())
        if settings.head_lr:
            names = [name for name in rest if name.partition(".")[0] not in _NOT_OF_THE_HEAD]
            head = {name: rest.pop(name) for name in names}
            self._add(head, "adam", settings.head_lr / settings.lr, settings.head_decay)
            self._clipped = list(head.values())
        self._add(rest, settings.optimizer, 1.0, settings.weight_decay)
        self.state = self._parts[0].state
        for part in self._parts:
            part.state = self.state

    def set_rate(self, rate: float) -> None:
        for group in (group for part in self._parts for group in part.param_groups):
            if self._hardware.is_gpu:
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]

    def zero_grad(self) -> None:
        for part in self._parts:
            part.zero_grad()

    def step(self) -> None:
        if self._settings.clip and self._clipped:
            nn.utils.clip_grad_norm_(self._clipped, self._settings.clip)
        for part in self._parts:
            part.step()

    def _add(self, named: dict[str, nn.Parameter], rule: str, share: float, decay: float) -> None:
        settings, hardware = self._settings, self._hardware
        members: dict[tuple[float, float, bool], list[Tensor]] = {}
        for name, parameter in named.items():
            part = name.partition(".")[0]
            factor = share * self._factors.get(part, 1.0)
            if rule == "muon" and part == "backbone" and parameter.ndim > 1:
                treatment = settings.muon_rate * factor, settings.muon_decay, True
            else:
                treatment = factor, decay * (parameter.ndim > 1), False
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
        if groups:
            self._parts.append(_build(rule, groups, settings.momentum, hardware))


def _build(
    rule: str, groups: list[dict[str, Any]], momentum: float, hardware: Hardware
) -> torch.optim.Optimizer:
    if rule == "sgd":
        return torch.optim.SGD(groups, momentum=momentum, nesterov=True, fused=True)
    if rule == "muon":
        return Muon(groups, momentum, hardware.dtype)
    return torch.optim.AdamW(
        groups, betas=(momentum, 0.999), fused=True, capturable=hardware.is_gpu
    )

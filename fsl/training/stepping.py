"""One optimiser step."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fsl.data.loader import Batch
from fsl.distributed import ProcessGroup
from fsl.hardware import Hardware
from fsl.listener import LOG
from fsl.records import Settings
from fsl.training.graphs import Graphed, Step
from fsl.training.objective import Objective
from fsl.training.optimizers import Optimizer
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
        group: ProcessGroup,
        gpu: GpuSettings,
        note: Callable[[str], None] = LOG.note,
        settle: Callable[[], None] = lambda: None,
    ) -> None:
        self.optimizer = Optimizer(objective, settings, hardware)
        module: nn.Module = objective
        if group.world_size > 1:
            # Batch norm is per worker. The loop averages its statistics when they are needed.
            module = DistributedDataParallel(
                objective, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        # Not a method, whose cycle would leave a CUDA graph to be freed during the next capture.
        step = partial(_step, self.optimizer, hardware)
        eager = partial(step, module)
        self._run: Step = eager
        if hardware.is_gpu and gpu.compile:
            self._run = partial(step, torch.compile(module, dynamic=False))
        if hardware.is_gpu and gpu.graph and group.world_size == 1:
            self._run = Graphed(self._run, eager, note, settle)

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """The batch's loss before the step. The next call may overwrite it."""
        self.optimizer.set_rate(rate)
        return self._run(batch)


def _step(optimizer: Optimizer, hardware: Hardware, loss_of: Step, batch: Batch) -> Tensor:
    optimizer.zero_grad()
    with hardware.autocast():
        loss = loss_of(batch)
    loss.backward()
    optimizer.step()
    return loss.detach()

"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from fsl.data.loader import BatchLoader
from fsl.distributed import ProcessGroup
from fsl.errors import TrainingError
from fsl.hardware import Hardware
from fsl.models.saving import portable
from fsl.reports import Score
from fsl.storage import Location
from fsl.training.checkpoints import Progress, State
from fsl.training.events import Activity, EventWriter, Metrics
from fsl.training.objective import Objective
from fsl.training.schedules import Optimisation
from fsl.training.stepping import GpuSettings, Stepper

_POINTS_PER_CURVE = 50
_MOST_STEPS_BETWEEN_POINTS = 200
_SECONDS_BETWEEN_CHECKPOINTS = 30.0
_MOST_TIME_IN_CHECKPOINTS = 0.05


@dataclass
class Loop:
    name: str
    objective: Objective
    loader: BatchLoader
    settings: Optimisation
    validate: Callable[[], Score] | None
    """Without it, the last weights are kept."""
    checkpoint: Location
    events: EventWriter
    hardware: Hardware
    group: ProcessGroup
    gpu: GpuSettings
    on_validation: Callable[[dict[str, Any]], None]
    """Called on every rank."""

    def run(self) -> Progress:
        """Train from the checkpoint, if any, and leave the best validated weights in the model."""
        self._cpu_clock = time.process_time()
        self._stepper = Stepper(
            self.objective,
            self.settings,
            self.hardware,
            self.group,
            self.gpu,
            self.events.note,
            self.loader.settle,
        )
        self._state = state = State(self.objective.model, self._stepper.optimizer)
        state.restore(self.checkpoint)
        if state.progress.step < self.settings.steps:
            self.loader.hold(state.progress.step)
        self._checkpoint_due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        try:
            with torch.random.fork_rng(devices=[]):
                while state.progress.step < self.settings.steps:
                    self._stretch()
        finally:
            # The last points before a failure are the ones that explain it.
            self.events.send()
        if self.validate:
            state.model.load_state_dict(state.best_weights)
        return state.progress

    def _stretch(self) -> None:
        """The steps up to the next point on the curves. Only its end synchronises anything."""
        progress, steps, plan = self._state.progress, self.settings.steps, self.loader.plan
        spacing = min(math.ceil(steps / _POINTS_PER_CURVE), _MOST_STEPS_BETWEEN_POINTS)
        accuracies = [score.accuracy for score in progress.validations]
        first, started, waited = progress.step, time.perf_counter(), self.loader.seconds_waited
        total = torch.zeros((), device=self.hardware.device)
        self.objective.train()
        while True:
            rate = self.settings.rate(progress.step, accuracies)
            # For a backbone's dropout, so that a run resumes to the same weights.
            torch.default_generator.manual_seed(hash((plan.seed, progress.step, self.group.rank)))
            total += self._stepper(self.loader(progress.step), rate)
            progress.step += 1
            if self.events.due:
                self.events.send(Activity(text=self.name, done=progress.step, total=steps))
            validating = self.settings.validates_after(progress.step)
            if validating or progress.step % spacing == 0:
                break

        # At fixed steps, and not only before checkpoints, whose timing would then alter rounding.
        self.group.all_reduce_mean(b for b in self._state.model.buffers() if b.is_floating_point())
        loss, waited, checkpoint_is_due = self._average(
            total.item() / (progress.step - first),
            self.loader.seconds_waited - waited,
            self.group.is_rank_zero and time.monotonic() > self._checkpoint_due,
        )
        seconds = time.perf_counter() - started
        progress.step_seconds += seconds
        self._stop_if_diverged(loss)
        values = {
            "loss": loss,
            "lr": rate,
            "images_per_second": (progress.step - first) * plan.images_per_step / seconds,
            "data_wait_share": waited / seconds,
            "system/peak_memory_gb": self.hardware.peak_bytes() / 1e9,
        }
        if validating and self.validate:
            score = self._validate(self.validate)
            values |= {"val_accuracy": score.accuracy, "val_ci95": score.ci95}
            self.on_validation({"stage": self.name, "step": progress.step, **values})
        self.events.add(Metrics(stage=self.name, step=progress.step, values=values))
        if validating or checkpoint_is_due:
            self._save()

    def _average(self, *values: float) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64, device=self.hardware.device)
        self.group.all_reduce_mean([tensor])
        return tensor.tolist()

    def _stop_if_diverged(self, loss: float) -> None:
        # The weights too: the last step can ruin them after a finite loss.
        weights = [w for w in self._state.model.state_dict().values() if w.is_floating_point()]
        if not math.isfinite(loss + float(torch.nn.utils.get_total_norm(weights))):
            raise TrainingError(
                f"Stage {self.name} diverged: its loss or weights were NaN or infinite by step "
                f"{self._state.progress.step}. Lower {self.name}.lr, or set {self.name}.clip."
            )

    def _validate(self, validate: Callable[[], Score]) -> Score:
        state = self._state
        self.objective.eval()
        score = validate()
        state.progress.validations.append(score)
        if state.progress.best is score:
            state.best_weights = portable(state.model.state_dict())
        return score

    def _save(self) -> None:
        started, now = time.monotonic(), time.process_time()
        self._state.progress.cpu_seconds += (
            self.group.world_size * self._average(now - self._cpu_clock)[0]
        )
        self._cpu_clock = now
        # Events first: a resume repeats those after the checkpoint, and none before it.
        self.events.send()
        if self.group.is_rank_zero:
            self._state.save(self.checkpoint)
        spent = time.monotonic() - started
        pause = max(_SECONDS_BETWEEN_CHECKPOINTS, spent / _MOST_TIME_IN_CHECKPOINTS)
        self._checkpoint_due = time.monotonic() + pause

"""What a cluster has or can come to have, and how workers share it."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from fsl.errors import UsageError
from fsl.records import Settings

_NODES = "FSL_NODES"
_EXAMPLE = f"{_NODES}='[{{count: 4, cpus: 8, gpus: 1}}]'"


class Nodes(Settings):
    """Of one kind."""

    count: NonNegativeInt = 1
    cpus: NonNegativeInt
    gpus: NonNegativeInt = 0
    memory: PositiveInt | None = None
    """Bytes on each."""


@dataclass(frozen=True)
class WorkerResources:
    """A number of workers, and what each of them holds."""

    workers: int
    cpus: int
    gpus: float

    @property
    def per_worker(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


@dataclass(frozen=True)
class Capacity:
    nodes: list[Nodes]
    remedy: str = f"If more nodes will join, say so in the job's environment: {_EXAMPLE}."
    is_limit: bool = False
    """Whether these are the nodes that it may have, and not just those that it has now."""

    @property
    def gpus(self) -> int:
        return sum(kind.count * kind.gpus for kind in self.nodes if kind.cpus)

    def room(self, gpu_share: float = 1.0, cpus: int = 1) -> int:
        """How many workers fit. Where there are GPUs, all workers are on them."""

        def on_each(kind: Nodes) -> int:
            on_gpus = kind.gpus * int(1 / gpu_share + 1e-6) if self.gpus else kind.cpus
            return min(on_gpus, kind.cpus // cpus)

        return sum(kind.count * on_each(kind) for kind in self.nodes)

    def check_room(self, workers: int) -> None:
        """Ray would wait for ever."""
        if workers > self.room():
            have = f"{self.room()} {'GPU(s)' if self.gpus else 'CPU core(s)'}"
            raise UsageError(
                f"Cannot run {workers} workers on {have}. Lower --workers. {self.remedy}".strip()
            )

    def resources(self, workers: int, at_once: int = 1, gpu_share: float = 1.0) -> WorkerResources:
        """With as many CPUs as let `at_once` such groups fit, or as leave no GPU without any."""
        wanted = self.room(gpu_share) if self.gpus else workers * at_once
        sizes = range(1, max(kind.cpus for kind in self.nodes) + 1)
        cpus = max((n for n in sizes if self.room(gpu_share, n) >= wanted), default=1)
        return WorkerResources(workers, cpus, gpu_share if self.gpus else 0)

    def at_once(self, workers: int, gpu_share: float, bytes_each: float) -> int:
        """How many groups of workers can train side by side. A GPU holds its own pool."""
        room = self.room(gpu_share)
        if not self.gpus:
            room = sum(
                kind.count
                * min(kind.cpus, int(kind.memory // bytes_each) if kind.memory else kind.cpus)
                for kind in self.nodes
            )
        return max(1, room // workers)


def declared_capacity(gcs_address: str) -> Capacity | None:
    """Ray has no API for an autoscaler's limits, so they come from its file, or from the user."""
    if text := os.environ.get(_NODES):
        try:
            nodes = TypeAdapter(list[Nodes]).validate_python(yaml.safe_load(text))
        except (ValidationError, yaml.YAMLError) as error:
            raise UsageError(f"{_NODES} is {text}, and should be like {_EXAMPLE}.") from error
        return Capacity(nodes, f"Or raise the limit in {_NODES}.", is_limit=True)
    for process in psutil.process_iter(["cmdline"]):
        options = dict(part.partition("=")[::2] for part in process.info["cmdline"] or [])
        if options.get("--gcs-address") == gcs_address and "--autoscaling-config" in options:
            return read_autoscaler_limits(Path(options["--autoscaling-config"]).expanduser())
    return None


def read_autoscaler_limits(file: Path) -> Capacity:
    config, nodes = yaml.safe_load(file.read_bytes()), []
    left = config["max_workers"]
    kinds = config["available_node_types"]
    # The limit on all workers together goes first to the kinds with the most GPUs.
    for name in sorted(kinds, key=lambda name: -kinds[name]["resources"].get("GPU", 0)):
        count, resources = min(left, kinds[name].get("max_workers", left)), kinds[name]["resources"]
        left -= count
        count += name == config["head_node_type"]
        nodes.append(Nodes(count=count, cpus=resources.get("CPU", 0), gpus=resources.get("GPU", 0)))
    return Capacity(nodes, "Or raise max_workers in the cluster's file.", is_limit=True)

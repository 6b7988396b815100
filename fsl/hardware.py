"""Device, precision, threads and allocator, chosen from the machine."""

import ctypes
import os
import platform
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from fsl.errors import UsageError, first_line
from fsl.threads import THREAD_ENVIRONMENT

Precision = Literal["auto", "bfloat16", "float32"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4

# What a worker's process needs before it starts.
WORKER_ENVIRONMENT = {
    # Ray trains outside the main thread, and in a thread's own arena glibc maps and unmaps large
    # blocks whatever it is told.
    "MALLOC_ARENA_MAX": "1",
    **THREAD_ENVIRONMENT,
}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def detect(
        cls, precision: Precision = "auto", threads: int | None = None, has_gpu: bool = False
    ) -> "Hardware":
        """Choose a device and a precision, and tune this process for them.

        `has_gpu` says that the process was given one, which must then not sit idle.
        """
        if threads:
            torch.set_num_threads(threads)
        _keep_freed_memory()
        if (problem := _cuda_problem()) is None:
            device = torch.device("cuda", torch.cuda.current_device())
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            torch.backends.cudnn.benchmark = True
            # cuDNN would round float32 to the 10 bits of TF32.
            torch.backends.cudnn.allow_tf32 = precision != "float32"
        elif has_gpu:
            raise UsageError(
                f"The worker on {platform.node()} was given a GPU. {_explained(problem)}\n"
                "To train on CPUs instead, set CUDA_VISIBLE_DEVICES= before Ray starts."
            )
        else:
            device = torch.device("cpu")
            # Emulated bfloat16 is slower than float32.
            native = torch.cpu._is_avx512_bf16_supported()
        half = precision == "bfloat16" or (precision == "auto" and native)
        return cls(device, torch.bfloat16 if half else torch.float32)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self) -> torch.autocast:
        # A cached cast of a weight would be frozen into a CUDA graph.
        enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def home_for(self, size_in_bytes: int) -> torch.device:
        """Where to keep data: on the GPU if that leaves half of its free memory for training."""
        if self.is_gpu and 2 * size_in_bytes < torch.cuda.mem_get_info(self.device)[0]:
            return self.device
        return torch.device("cpu")

    def peak_bytes(self) -> int:
        """Of this process so far, on the host and on its GPU."""
        unit = 1 if platform.system() == "Darwin" else 1024
        on_gpu = torch.cuda.max_memory_allocated(self.device) if self.is_gpu else 0
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit + on_gpu

    def describe(self) -> str:
        if self.is_gpu:
            name = torch.cuda.get_device_name(self.device)
        else:
            name = f"{platform.machine()} CPU, {torch.get_num_threads()} thread(s)"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"


def gpu_problem() -> str | None:
    """Why this process cannot use a GPU that it can see. None if it can, or if there is none."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_there = not is_hidden and (
        torch.cuda.device_count() or any(Path("/dev").glob("nvidia[0-9]*"))
    )
    return _explained(problem) if is_there and (problem := _cuda_problem()) else None


def _cuda_problem() -> str | None:
    try:
        # A kernel too, as torch also lists a GPU that its build has no code for.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return None


def _explained(problem: str) -> str:
    return (
        f"torch {torch.__version__} cannot use the GPU: {problem}. Its builds for CUDA 13 need "
        "NVIDIA's driver R580 or later, a GPU newer than the V100, and the driver's libraries on "
        "the path: in a container, LD_LIBRARY_PATH=/usr/local/nvidia/lib64."
    )


def _keep_freed_memory() -> None:
    """Stop glibc from returning activations to the kernel, which must then zero them every step.

    This about doubles training speed on a CPU. Settings in the environment take precedence.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

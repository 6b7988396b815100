"""Steps replayed as CUDA graphs: few-shot batches are so small that launches dominate."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fsl.data.loader import Batch
from fsl.errors import first_line

Step = Callable[[Batch], Tensor]

# Libraries tune themselves and optimisers allocate in the first step. Two more are watched, and
# one more lets the compiler work, if it is on.
_WATCHED_STEPS, _STEPS_BEFORE_CAPTURE = (2, 3), 4


class Trace(TorchDispatchMode):
    """The operations that a block runs, with all their arguments but the tensors' values."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self.calls: list[str] = []
        self.needs_host = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.namespace != "profiler":
            values = pytree.tree_leaves((args, kwargs, result))
            tensors = [value for value in values if isinstance(value, Tensor)]
            self.needs_host |= _waits(func, tensors)
            # Outside a capture, attention keeps a seed on the host, even without dropout.
            if "scaled_dot_product" not in func.name():
                self.needs_host |= any(t.numel() and t.device != self._device for t in tensors)
            self.calls.append(f"{func} {[v.shape if isinstance(v, Tensor) else v for v in values]}")
        return result


def _waits(operation: Any, tensors: list[Tensor]) -> bool:
    """Whether the host needs a tensor's values, to return them or to size the result."""
    if operation.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_):
        return any(tensor.dtype == torch.bool for tensor in tensors)
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def can_replay(first: Trace, second: Trace) -> bool:
    """A graph repeats the kernels of one step, and none of its Python."""
    return first.calls == second.calls and not first.needs_host


class Graphed:
    """A step that cannot be replayed, as a user's method might not be, goes on as it is."""

    def __init__(
        self, step: Step, uncompiled: Step, note: Callable[[str], None], settle: Callable[[], None]
    ) -> None:
        """`settle` returns once no other thread is using the GPU."""
        self._step, self._uncompiled, self._calls = step, uncompiled, 0
        self._note, self._settle = note, settle
        self._traces: list[Trace] = []
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> Tensor:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                loss = self._watch(batch) if self._calls in _WATCHED_STEPS else self._step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        if self._calls == _STEPS_BEFORE_CAPTURE + 1 and (problem := self._capture(batch)):
            self._note(f"Steps run without a CUDA graph, and so more slowly: {problem}.")
        if self._graph is None:
            return self._step(batch)
        for captured, new in zip(self._inputs, batch.tensors(), strict=True):
            captured.copy_(new)
        self._graph.replay()
        return self._output

    def _capture(self, batch: Batch) -> str | None:
        """Why it failed, if it did. A capture runs no kernel, so the weights are as they were."""
        if not can_replay(*self._traces):
            return "they differ from each other, or wait for the host"
        # A call from another thread can spoil a capture, and so can freeing an earlier graph.
        self._settle()
        gc.collect()
        graph, stream, was_collecting = (
            torch.cuda.CUDAGraph(),
            torch.cuda.current_stream(),
            gc.isenabled(),
        )
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self._step(batch)
        except RuntimeError as error:
            # A capture that fails to end leaves its stream as the current one.
            torch.cuda.set_stream(stream)
            return f"the capture failed ({first_line(error)})"
        finally:
            if was_collecting:
                gc.enable()
        self._graph, self._inputs = graph, batch.tensors()
        return None

    def _watch(self, batch: Batch) -> Tensor:
        self._traces.append(Trace(batch.items.device))
        with self._traces[-1]:
            return self._uncompiled(batch)

"""A linear layer for large products in float32."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# torch gives convolutions to oneDNN and float32 matrix products to MKL. That is up to twice as
# slow on AMD's processors, which alone have SSE4a, and the faster of the two on Intel's.
_PREFERS_CONVOLUTION = torch.cpu.get_capabilities().get("sse4a", False)


class Linear(nn.Linear):
    """A 1×1 convolution, where that is faster."""

    def forward(self, values: Tensor) -> Tensor:
        is_float32 = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        pays = _PREFERS_CONVOLUTION and values.is_cpu and is_float32
        if not pays or torch.compiler.is_compiling():
            return super().forward(values)
        column = values.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # A dilation changes no 1×1 kernel. Without one, a single thread is sent back to MKL.
        outputs = functional.conv2d(column, self.weight[..., None, None], self.bias, dilation=2)
        return outputs.permute(0, 2, 3, 1).reshape(*values.shape[:-1], self.out_features)

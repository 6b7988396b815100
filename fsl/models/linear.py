"""A linear layer for large products in float32."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Linear):
    """On a CPU, a 1×1 convolution, which is up to twice as fast on AMD's.

    torch gives convolutions to oneDNN, and float32 matrix products to MKL.
    """

    def forward(self, values: Tensor) -> Tensor:
        is_plain = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (values.is_cpu and is_plain) or torch.compiler.is_compiling():
            return super().forward(values)
        column = values.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = functional.conv2d(column, self.weight[..., None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*values.shape[:-1], self.out_features)

"""Self-attention with one head, over a set of vectors."""

from torch import Tensor, nn
from torch.nn import functional


class SelfAttention(nn.Module):
    """[sets, members, C] to the same."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.roles = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width)

    def forward(self, members: Tensor) -> Tensor:
        queries, keys, values = self.roles(members)[:, None].chunk(3, dim=-1)
        read = functional.scaled_dot_product_attention(queries, keys, values)
        result: Tensor = self.output(read[:, 0])
        return result

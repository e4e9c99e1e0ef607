"""Learned queries that cross-attend to a stay's tokens and give one vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

QUERIES = 4


class QueryPool(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.queries = nn.Parameter(0.1 * torch.randn(heads, QUERIES, width // heads))
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(QUERIES * width, width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """`x` is rows x tokens x width, and `real` marks the tokens that are not padding."""
        key, value = self.key_value(x).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        pooled = functional.scaled_dot_product_attention(
            self.queries.expand(len(x), -1, -1, -1), key, value, attn_mask=real[:, None, None]
        )
        return self.out(pooled.flatten(1))

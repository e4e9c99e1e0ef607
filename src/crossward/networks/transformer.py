"""A transformer over a stay's tokens. Time is in the tokens, so their order plays no part."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from crossward.networks.batch import Tokens
from crossward.networks.fusion import QueryPool
from crossward.networks.settings import NetworkSettings

GROUP_TOKENS = 4096
# Past this many tokens x width x layers (about 2 GB), activations are recomputed, not kept.
KEPT_ACTIVATIONS = 25_000_000


class Block(nn.Module):
    """Pre-norm. Dropout is on the residual path only: on attention it turns off the fused kernel."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=real[:, None, None]
        )
        x = x + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.perceptron(x))


class TransformerEncoder(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        # Every stay begins with this token, so one with no events has something to attend to.
        self.opening = nn.Parameter(0.02 * torch.randn(1, width))
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, settings.dropout) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.pool = QueryPool(width, settings.heads)

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        recompute = torch.is_grad_enabled() and x.numel() * len(self.blocks) > KEPT_ACTIVATIONS
        x = torch.cat([self.opening, x])
        order = tokens.lengths.argsort(descending=True, stable=True)
        states = []
        for rows in _similar_lengths(order, tokens.lengths):
            lengths = tokens.lengths[rows].unsqueeze(1)
            position = torch.arange(int(lengths.max()) + 1, device=x.device)
            real = position <= lengths
            index = (tokens.starts[rows].unsqueeze(1) + position) * (real & (position > 0))
            padded = functional.embedding(index, x)
            if recompute:
                states.append(checkpoint(self._encode, padded, real, use_reentrant=False))
            else:
                states.append(self._encode(padded, real))
        return torch.cat(states).index_select(0, order.argsort())

    def _encode(self, x: Tensor, real: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, real)
        return self.pool(self.norm(x), real)


def _similar_lengths(longest_first: Tensor, lengths: Tensor) -> Iterator[Tensor]:
    """Groups of rows that need little padding."""
    while len(longest_first):
        size = max(1, GROUP_TOKENS // (int(lengths[longest_first[0]]) + 1))
        yield longest_first[:size]
        longest_first = longest_first[size:]

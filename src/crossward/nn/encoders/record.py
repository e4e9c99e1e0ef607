"""Encoders of the record: from the tokens of events and static inputs to one vector a stay."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from crossward.nn.batch import Tokens
from crossward.nn.encoders.attention import Block, by_row, recomputes
from crossward.nn.encoders.fusion import QueryPool
from crossward.nn.encoders.packed import Packing, can_pack
from crossward.nn.settings import NetworkSettings


class PerCodeEncoder(nn.Module):
    """The sum is its first layer. Any others are residual blocks."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.width
        self.bias = nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, 2 * width),
                nn.GELU(),
                nn.Dropout(settings.dropout),
                nn.Linear(2 * width, width),
            )
            for _ in range(settings.layers - 1)
        )

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        return self.from_sum(x.new_zeros(tokens.rows, len(self.bias)).index_add(0, tokens.row, x))

    def from_sum(self, summed: Tensor) -> Tensor:
        state = functional.gelu(summed + self.bias)
        for block in self.blocks:
            state = state + block(state)
        return state


class TransformerEncoder(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width, self.recompute = settings.width, settings.recompute
        self.opening = nn.Parameter(0.02 * torch.randn(1, width))
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, settings.dropout) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.pool = QueryPool(width, settings.heads)

    @property
    def blank(self) -> Tensor:
        """A token that says nothing: any number of them give the state of an empty stay."""
        return self.opening

    def forward(self, x: Tensor, tokens: Tokens) -> Tensor:
        recompute = recomputes(x, len(self.blocks), self.recompute)
        if can_pack(x, self.pool.heads):
            x, packing = Packing.of(self.opening, x, tokens.row, tokens.lengths, len(self.blocks))
            through = (
                partial(checkpoint, packing.through, use_reentrant=False)
                if recompute
                else packing.through
            )
            for block in self.blocks:
                x = through(block, x)
            return packing.pooled(self.pool, self.norm(x))
        recomputed = partial(checkpoint, self._encode, use_reentrant=False)
        return by_row(recomputed if recompute else self._encode, self.opening, x, tokens.lengths)

    def of_table(self, x: Tensor, real: Tensor) -> Tensor:
        """`x` is rows x codes x width."""
        x = torch.cat([self.opening.expand(len(x), 1, -1), x], 1)
        return self._encode(x, functional.pad(real, (1, 0), value=True))

    def _encode(self, x: Tensor, real: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, real)
        return self.pool(self.norm(x), real)

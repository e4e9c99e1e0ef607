"""From a token's code, values and time to a vector."""

from functools import partial

import torch
from torch import Tensor, nn

from crossward.nn.batch import Tokens, TokenSpace

VALUE_RANGE = 2.5
VALUE_PIECES = 4
TIME_PIECES = 6
# While a table of rows x codes has no more than this many cells a token, it is faster to fill it.
DENSE_CODES, DENSE_NUMERIC_CODES = 32, 8


def piecewise_linear(x: Tensor, low: float, high: float, pieces: int, dim: int = -1) -> Tensor:
    """How much of each of `pieces` equal stretches lies between 0 and x, with its sign."""
    width = (high - low) / pieces
    x, starts = x / width, [low / width + number for number in range(pieces)]
    return torch.stack([x.clamp(s, s + 1).sub_(min(max(0, s), s + 1)) for s in starts], dim)


class TokenEmbedding(nn.Module):
    """Each code has its own weights for being present, for its count and for its values."""

    def __init__(self, space: TokenSpace, width: int, *, timed: bool = True) -> None:
        super().__init__()
        self.space = space
        self.presence = nn.Parameter(0.02 * torch.randn(space.codes, width))
        self.count = nn.Parameter(0.02 * torch.randn(space.codes, width))
        self.value = nn.Parameter(
            0.02
            / space.summaries**0.5
            * torch.randn(VALUE_PIECES, space.numeric, space.summaries, width)
        )
        self.time = nn.Parameter(0.02 * torch.randn(TIME_PIECES, width)) if timed else None

    def measured(self, tokens: Tokens) -> Tensor:
        """What a token says apart from its values."""
        x = self.presence.index_select(0, tokens.code) * tokens.presence.unsqueeze(1)
        x = x.addcmul(self.count.index_select(0, tokens.code), tokens.count.unsqueeze(1))
        if self.time is None:
            return x
        return x + piecewise_linear(tokens.age.to(x.dtype), 0, 1, TIME_PIECES) @ self.time

    def forward(self, tokens: Tokens) -> Tensor:
        x, code = self.measured(tokens), tokens.code
        # One product a code, since gathering a weight matrix for each token would not fit.
        numeric = (code < self.space.numeric).nonzero().squeeze(1)
        if not len(numeric):
            return x
        ordered, order = code[numeric].sort(stable=True)
        index = numeric[order]
        present, counts = ordered.unique_consecutive(return_counts=True)
        pieces = value_pieces(tokens.values.index_select(0, index).to(x.dtype), dim=1).flatten(1)
        weights = self.value.index_select(1, present).transpose(0, 1).flatten(1, 2).unbind()
        parts = [p @ w for p, w in zip(pieces.split(counts.tolist()), weights, strict=True)]
        return x.index_add(0, index, torch.cat(parts).to(x.dtype))

    def summed(self, tokens: Tokens) -> Tensor:
        """The sum of each row's vectors, where tokens have no time and a row has each code once."""
        rows, size, (codes, numeric, _), presence = (
            tokens.rows,
            len(tokens.code),
            self.space,
            self.presence,
        )
        if rows * codes > DENSE_CODES * size or rows * numeric > DENSE_NUMERIC_CODES * size:
            return presence.new_zeros(rows, presence.shape[1]).index_add(
                0, tokens.row, self(tokens)
            )
        # The networks of an ensemble read the same tokens, so they share these tables.
        if (key := (self.space, presence.dtype)) not in tokens.tables:
            tokens.tables[key] = _tables(tokens, *key)
        present, counts, pieces = tokens.tables[key]
        return (
            (present @ presence).addmm(counts, self.count).addmm(pieces, self.value.flatten(0, 2))
        )

    def group_lasso(self) -> Tensor:
        """The sum of weight norms, which prunes the codes and summaries that do not pay their way."""
        by_summary = torch.linalg.vector_norm(self.value, dim=3).norm(dim=0)
        groups = (
            self.presence.norm(dim=1),
            self.count.norm(dim=1),
            by_summary,
            by_summary.norm(dim=1),
        )
        return torch.stack([group.sum() for group in groups]).sum()


def _tables(tokens: Tokens, space: TokenSpace, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Rows x codes of presence and of counts, and rows x the pieces of all values."""
    rows, size, (codes, numeric, summaries) = tokens.rows, len(tokens.code), space
    cell, zeros = tokens.row * codes + tokens.code, partial(tokens.row.new_zeros, dtype=dtype)
    present, counts = (
        zeros(rows * codes).index_copy_(0, cell, amount.to(dtype)).view(rows, codes)
        for amount in (tokens.presence, tokens.count)
    )
    # Each cell takes its token's values, or a row of zeros that is put after the last.
    token = cell.new_full((rows * codes,), size).index_copy_(
        0, cell, torch.arange(size, device=cell.device)
    )
    values = torch.cat([tokens.values.to(dtype), zeros(1, summaries)])
    values = values.index_select(0, token.view(rows, codes)[:, :numeric].flatten())
    return present, counts, value_pieces(values.view(rows, numeric * summaries), dim=1).flatten(1)


def value_pieces(values: Tensor, dim: int) -> Tensor:
    return piecewise_linear(values, -VALUE_RANGE, VALUE_RANGE, VALUE_PIECES, dim)

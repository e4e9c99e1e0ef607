"""From a token's code, values and time to a vector."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossward.nn.batch import Tokens, TokenSpace, runs
from crossward.nn.table import Table, by_code, is_dense, values_by_code

VALUE_RANGE = 2.5
VALUE_PIECES = 4
TIME_PIECES = 6
# On a GPU a gather's gradient is slow to sum in a fixed order, so up to this width tokens are one-hot.
MOST_ONE_HOT = 4096


def piecewise_linear(x: Tensor, low: float, high: float, pieces: int, dim: int = -1) -> Tensor:
    """How much of each of `pieces` equal stretches lies between 0 and x, with its sign."""
    width = (high - low) / pieces
    x, starts = x / width, [low / width + number for number in range(pieces)]
    return torch.stack([_piece(x, start) for start in starts], dim)


def _piece(x: Tensor, start: float, out: Tensor | None = None) -> Tensor:
    piece, at_zero = torch.clamp(x, start, start + 1, out=out), min(max(0, start), start + 1)
    return piece.sub_(at_zero) if at_zero else piece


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
        return self._timed(x, tokens.age)

    def _timed(self, x: Tensor, age: Tensor) -> Tensor:
        if self.time is None:
            return x
        return (
            x.to(self.time.dtype)
            + piecewise_linear(age.to(self.time.dtype), 0, 1, TIME_PIECES) @ self.time
        )

    def _weights(self, value: Tensor) -> Tensor:
        """For the columns of presence, of counts, and of the values' pieces."""
        return torch.cat([self.presence, self.count, value.flatten(0, -2)])

    def one_hot(self, tokens: Tokens) -> Tensor:
        """As `forward`, by one multiply."""
        is_code = tokens.code[:, None] == torch.arange(self.space.codes, device=tokens.code.device)
        pieces = (
            value_pieces(tokens.values, dim=1)[:, :, None]
            * is_code[:, None, : self.space.numeric, None]
        )
        x = torch.cat(
            [
                is_code * tokens.presence[:, None],
                is_code * tokens.count[:, None],
                pieces.flatten(1),
            ],
            1,
        )
        return self._timed(x @ self._weights(self.value), tokens.age)

    def of_table(self, table: Table) -> Tensor:
        """Rows x codes x width."""
        codes, numeric, summaries = self.space
        pieces = value_pieces(table.values.view(numeric, summaries, table.rows), dim=1).flatten(
            1, 2
        )
        x = functional.pad(
            pieces.mT @ self.value.transpose(0, 1).flatten(1, 2), (0, 0, 0, 0, 0, codes - numeric)
        )
        amounts, weights = (
            torch.stack([table.presence, table.count], 2),
            torch.stack([self.presence, self.count], 1),
        )
        return self._timed(x.baddbmm(amounts, weights), table.age).transpose(0, 1)

    def summed_table(self, table: Table) -> Tensor:
        """As `summed`. It is most of a small network's time, so the inputs are written in place."""
        (codes, rows), lines, width = (
            table.there.shape,
            len(table.values),
            2 * VALUE_RANGE / VALUE_PIECES,
        )
        x = table.values.new_empty(2 * codes + VALUE_PIECES * lines, rows)
        presence, count, *pieces = x.split([codes, codes, *[lines] * VALUE_PIECES])
        torch.mul(table.presence, table.there, out=presence)
        torch.mul(table.count, table.there, out=count)
        values = (table.there / width).index_select(0, table.code).mul_(table.values)
        for start, piece in enumerate(pieces, start=-VALUE_PIECES // 2):
            _piece(values, start, piece)
        value = self.value.flatten(1, 2)
        if lines < len(table.line):
            line = (
                table.line + lines * torch.arange(VALUE_PIECES, device=x.device)[:, None]
            ).flatten()
            value = value.new_zeros(VALUE_PIECES * lines, value.shape[2]).index_add(
                0, line, value.flatten(0, 1)
            )
        return (x.T @ self._weights(value).to(x.dtype)).to(value.dtype)

    def forward(self, tokens: Tokens) -> Tensor:
        if (
            tokens.code.is_cuda
            and (2 * self.presence.numel() + self.value.numel())
            <= MOST_ONE_HOT * self.presence.shape[1]
        ):
            return self.one_hot(tokens)
        x, (index, values) = self.measured(tokens), self._of_values(tokens)
        return x.index_add(0, index, values.to(x.dtype))

    def _of_values(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """Which tokens have values, and their vectors.

        A weight matrix for each token would not fit, so each code's tokens fill blocks that share one.
        """
        code, (_, numeric, summaries) = tokens.code, self.space
        if not len(index := (code < numeric).nonzero().squeeze(1)):
            return index, self.presence[:0]
        ordered, order = code[index].sort(stable=True)
        present, counts = ordered.unique_consecutive(return_counts=True)
        size = -(-len(index := index[order]) // len(present))
        blocks = -(-counts // size)
        owner, place = (
            present.repeat_interleave(blocks),
            runs(size * (blocks.cumsum(0) - blocks), counts)[1],
        )
        pieces = value_pieces(
            tokens.values.index_select(0, index).to(self.value.dtype), dim=1
        ).flatten(1)
        pieces = pieces.new_zeros(len(owner) * size, pieces.shape[1]).index_copy_(0, place, pieces)
        lines = owner[:, None] + numeric * torch.arange(VALUE_PIECES, device=code.device)
        weights = (
            self.value.flatten(0, 1)
            .index_select(0, lines.flatten())
            .view(len(owner), VALUE_PIECES * summaries, -1)
        )
        return index, (pieces.view(len(owner), size, -1) @ weights).flatten(0, 1).index_select(
            0, place
        )

    def summed(self, tokens: Tokens) -> Tensor:
        """The sum of each row's vectors, where tokens have no time and a row has each code once."""
        (codes, numeric, _), presence = self.space, self.presence
        if not is_dense(tokens, self.space):
            amounts = (presence, tokens.presence), (self.count, tokens.count)
            x, counted = (
                functional.embedding_bag(
                    tokens.code,
                    weight,
                    tokens.starts,
                    mode="sum",
                    per_sample_weights=own.to(weight.dtype),
                )
                for weight, own in amounts
            )
            index, values = self._of_values(tokens)
            return (x + counted).index_add(0, tokens.row[index], values.to(presence.dtype))
        # The networks of an ensemble read the same tokens, so they share these tables.
        if (key := (self.space, presence.dtype)) not in tokens.tables:
            values = value_pieces(
                values_by_code(tokens, numeric).to(presence.dtype), dim=1
            ).flatten(1)
            tokens.tables[key] = (
                *(
                    by_code(tokens, codes, own.to(presence.dtype))
                    for own in (tokens.presence, tokens.count)
                ),
                values,
            )
        present, counts, pieces = tokens.tables[key]
        return (
            (present @ presence).addmm(counts, self.count).addmm(pieces, self.value.flatten(0, 2))
        )

    def group_lasso(self) -> Tensor:
        """The sum of weight norms, which prunes the codes and summaries that do not pay their way."""
        return _GroupNorms.apply(self.presence, self.count, self.value)


class _GroupNorms(torch.autograd.Function):
    """Of each code's presence, count, values and each summary. Autograd would take four times as long."""

    @staticmethod
    def forward(context: Any, presence: Tensor, count: Tensor, value: Tensor) -> Tensor:
        by_summary = torch.linalg.vector_norm(value, dim=3).norm(dim=0)
        norms = torch.cat(
            [presence.norm(dim=1), count.norm(dim=1), by_summary.norm(dim=1), by_summary.flatten()]
        )
        context.save_for_backward(presence, count, value, norms)
        return norms.sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        presence, count, value, norms = context.saved_tensors
        _, numeric, summaries, _ = value.shape
        sizes = [len(presence), len(count), numeric, numeric * summaries]
        first, second, whole, each = (gradient / norms.clamp(min=1e-20))[:, None].split(sizes)
        return (
            presence * first,
            count * second,
            value * (whole + each.view(numeric, summaries))[..., None],
        )


def value_pieces(values: Tensor, dim: int) -> Tensor:
    return piecewise_linear(values, -VALUE_RANGE, VALUE_RANGE, VALUE_PIECES, dim)

"""Tokens as a dense table. A small network needs only one multiply for it, and no gather."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from crossward.nn.batch import Source, Tokens, TokenSpace

# While a table of rows x codes has no more than this many cells a token, it is faster to fill it.
DENSE_CODES, DENSE_NUMERIC_CODES = 32, 8
MOST_CELLS = 2**28
POOL = 2**20  # random numbers


@dataclass(frozen=True)
class Table:
    """A batch in which a row has each code at most once. Every part has a column for each row.

    Summaries that are the same in all rows, as a static input's are, share a line of `values`.
    """

    there: Tensor  # codes x rows: 1 or 0. The other parts count only where it is 1.
    presence: Tensor
    count: Tensor
    age: Tensor  # empty, if the network has no use for it
    values: Tensor
    code: Tensor  # of each line of `values`
    line: Tensor  # for each numeric code and summary

    @property
    def rows(self) -> int:
        return self.there.shape[1]

    def split(self, parts: int) -> Iterator["Table"]:
        wholes = self.there, self.presence, self.count, self.age, self.values
        for there, presence, count, age, values in zip(
            *(own.tensor_split(parts, 1) for own in wholes), strict=True
        ):
            yield Table(there, presence, count, age, values, self.code, self.line)

    def drawn(self, *, normal: bool = True) -> Tensor:
        """A standard normal or a uniform number for each cell. A CPU takes them from a pool, at random."""
        there = self.there
        if there.device.type != "cpu":
            return (
                torch.randn_like(there) if normal else torch.rand_like(there, dtype=torch.float32)
            )
        pool = _pool(POOL * (2 + there.numel() // POOL), there.dtype if normal else None)
        start = int(torch.randint(POOL, ()))
        return pool[start : start + there.numel()].view_as(there)

    def shifted(self, by: Tensor) -> "Table":
        """With a cell's number added to all its values."""
        return replace(self, values=by.index_select(0, self.code).add_(self.values))


@cache
def _pool(size: int, normal: torch.dtype | None) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return (
        torch.randn(size, generator=random).to(normal)
        if normal
        else torch.rand(size, generator=random)
    )


def is_dense(tokens: Tokens, space: TokenSpace) -> bool:
    size = len(tokens.code)
    return (
        tokens.rows * space.codes <= DENSE_CODES * size
        and tokens.rows * space.numeric <= DENSE_NUMERIC_CODES * size
    )


def by_code(tokens: Tokens, codes: int, x: Tensor) -> Tensor:
    """Rows x codes, from a number for each token."""
    return (
        x.new_zeros(tokens.rows * codes)
        .index_copy_(0, tokens.row * codes + tokens.code, x)
        .view(tokens.rows, codes)
    )


def values_by_code(tokens: Tokens, numeric: int) -> Tensor:
    """Rows x the summaries of all numeric codes."""
    # All other codes share one more column.
    cell = tokens.row * (numeric + 1) + tokens.code.clamp(max=numeric)
    cells = tokens.values.new_zeros(tokens.rows * (numeric + 1), tokens.values.shape[1])
    return (
        cells.index_copy_(0, cell, tokens.values)
        .view(tokens.rows, numeric + 1, cells.shape[1])[:, :numeric]
        .flatten(1)
    )


class Tables(Source[Table]):
    """The rows of another source, whose tokens `fit`."""

    def __init__(
        self, tokens: Tokens, space: TokenSpace, device: torch.device, *, timed: bool
    ) -> None:
        self.tokens, self.rows, values = tokens, tokens.rows, values_by_code(tokens, space.numeric)
        code = torch.arange(space.numeric).repeat_interleave(space.summaries)
        line = first = torch.arange(len(code))
        if not timed and len(code):
            # Lines with the same random sum are the same.
            weights = torch.rand(self.rows, 1, generator=torch.Generator().manual_seed(0))
            sums = sum(
                (part * own).double().sum(0)
                for part, own in zip(values.split(4096), weights.split(4096), strict=True)
            )
            _, same = torch.stack([code.double(), sums], 1).unique(dim=0, return_inverse=True)
            if (lines := int(same.max()) + 1) < 0.75 * len(code):
                line, first = same, first.new_zeros(lines).scatter_reduce(0, same, first, "amax")
        parts = [
            by_code(tokens, space.codes, own) for own in (tokens.presence, tokens.count, tokens.age)
        ]
        parts = [*parts[:2], parts[2][:, : space.codes * timed], values[:, first]]
        self._sizes = [part.shape[1] for part in parts]
        self.cells, self._code, self._line = (
            own.to(device) for own in (torch.cat(parts, 1), code[first], line)
        )

    @staticmethod
    def fit(tokens: Tokens, space: TokenSpace) -> bool:
        cells = tokens.rows * (3 * space.codes + space.numeric * space.summaries)
        return 0 < cells <= MOST_CELLS and is_dense(tokens, space)

    def take(self, rows: Tensor) -> Table:
        cells = self.cells.index_select(0, rows.to(self.cells.device)).T.contiguous()
        there, count, age, values = cells.split(self._sizes)
        return Table(there, there, count, age, values, self._code, self._line)

"""Tokens as a dense table. A small network needs only one multiply for it, and no gather."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from crossward.nn.batch import Source, Tokens, TokenSpace

# While a table of rows x codes has no more than this many cells a token, it is faster to fill it.
DENSE_CODES, DENSE_NUMERIC_CODES = 32, 8
MOST_CELLS, MOST_ROWS = 2**26, 100_000
CELLS_AT_ONCE = 2**18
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
    """The rows of another source."""

    def __init__(
        self, tokens: Tokens, space: TokenSpace, device: torch.device, *, timed: bool
    ) -> None:
        self.tokens, self.rows, codes = tokens, tokens.rows, space.codes
        # Merged lines need a scatter, which a CUDA graph cannot replay in a fixed order.
        code, line = _lines(tokens, space, merged=not timed and device.type == "cpu")
        self._sizes = [codes, codes, codes * timed, len(code)]
        cells = tokens.values.new_zeros(tokens.rows, sum(self._sizes))
        start = tokens.row * cells.shape[1]
        for number, own in enumerate((tokens.presence, tokens.count, tokens.age)[: 2 + timed]):
            cells.view(-1).index_copy_(0, start + number * codes + tokens.code, own)
        first = torch.zeros_like(code).scatter_reduce(0, line, torch.arange(len(line)), "amax")
        for rows in torch.arange(tokens.rows).split(max(1, CELLS_AT_ONCE // max(len(line), 1))):
            values = values_by_code(tokens.take(rows), space.numeric)
            own = cells[int(rows[0]) : int(rows[-1]) + 1, sum(self._sizes[:3]) :]
            own.copy_(values if len(code) == len(line) else values.index_select(1, first))
        self.cells, self._code, self._line = (own.to(device) for own in (cells, code, line))

    @staticmethod
    def fit(tokens: Tokens, space: TokenSpace) -> bool:
        """A large table must be nearly full, and of so few rows that its tokens are in memory anyway."""
        cells = tokens.rows * (2 * space.codes + space.numeric * space.summaries)
        is_compact = cells <= 2 * tokens.values.numel() and tokens.rows <= MOST_ROWS
        return cells > 0 and (cells <= MOST_CELLS or is_compact) and is_dense(tokens, space)

    def take(self, rows: Tensor) -> Table:
        cells = self.cells.index_select(0, rows.to(self.cells.device)).T.contiguous()
        there, count, age, values = cells.split(self._sizes)
        return Table(there, there, count, age, values, self._code, self._line)


def _lines(tokens: Tokens, space: TokenSpace, *, merged: bool) -> tuple[Tensor, Tensor]:
    """As in a Table. It is worth merging the summaries only where most codes have one measurement."""
    code = torch.arange(space.numeric).repeat_interleave(space.summaries)
    repeats = (
        torch.bincount(tokens.code[tokens.count != 0], minlength=space.codes)[: space.numeric] > 0
    )
    if merged and len(code) and repeats.sum() < 0.75 * space.numeric:
        # Summaries of one code that have the same random sum are the same.
        weights = torch.rand(len(tokens.code), generator=torch.Generator().manual_seed(0)).double()
        sums = [torch.bincount(tokens.code, weights * own, space.codes) for own in tokens.values.T]
        keys = torch.stack([code.double(), torch.stack(sums, 1)[: space.numeric].flatten()], 1)
        lines, line = keys.unique(dim=0, return_inverse=True)
        if len(lines) < len(code):
            return lines[:, 0].long(), line
    return code, torch.arange(len(code))

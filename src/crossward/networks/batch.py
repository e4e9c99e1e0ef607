"""Tokens of many stays, packed end to end so that memory follows the events."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tokens:
    """One entry a token, in order of `row`. A row is one stay at one prediction time."""

    rows: int
    row: Tensor
    code: Tensor
    values: Tensor  # tokens x summaries, as normal scores; 0 where the code has no value
    count: Tensor  # log of the number of measurements in the token
    age: Tensor  # time before the prediction, from 0 to 1; 0 for a static input

    @cached_property
    def lengths(self) -> Tensor:
        return torch.bincount(self.row, minlength=self.rows)

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    def take(self, rows: Tensor) -> "Tokens":
        """The given rows, numbered from zero in that order."""
        lengths = self.lengths[rows]
        row = torch.repeat_interleave(lengths)
        shift = self.starts[rows] - (lengths.cumsum(0) - lengths)
        index = torch.arange(len(row), device=row.device) + shift.index_select(0, row)
        return self._gather(len(rows), row, index)

    def where(self, keep: Tensor) -> "Tokens":
        """The same rows, with only the tokens that `keep` marks."""
        index = keep.nonzero().squeeze(1)
        return self._gather(self.rows, self.row.index_select(0, index), index)

    def _gather(self, rows: int, row: Tensor, index: Tensor) -> "Tokens":
        fields = (self.code, self.values, self.count, self.age)
        return Tokens(rows, row, *(field.index_select(0, index) for field in fields))


@dataclass(frozen=True)
class TokenSpace:
    """How many codes there are. The first `numeric` of them carry `summaries` values each."""

    codes: int
    numeric: int
    summaries: int

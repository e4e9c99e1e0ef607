"""Tokens of many stays, packed end to end so that memory follows the events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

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
    presence: Tensor  # 1, unless noise has been added

    @cached_property
    def lengths(self) -> Tensor:
        return torch.searchsorted(
            self.row, torch.arange(self.rows + 1, device=self.row.device)
        ).diff()

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def tables(self) -> dict[Any, tuple[Tensor, ...]]:
        return {}

    def take(self, rows: Tensor) -> Self:
        """The given rows, numbered from zero in that order."""
        return self._gather(len(rows), *runs(self.starts[rows], self.lengths[rows]))

    def where(self, keep: Tensor) -> Self:
        """The same rows, with only the tokens that `keep` marks."""
        index = keep.nonzero().squeeze(1)
        return self._gather(self.rows, self.row.index_select(0, index), index)

    def _gather(self, rows: int, row: Tensor, index: Tensor) -> Self:
        return type(self)(rows, row, *(part.index_select(0, index) for part in self._parts))

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        return tuple(getattr(self, own.name) for own in fields(self)[2:])

    def to(self, device: torch.device) -> Self:
        if self.row.device == device:
            return self
        return type(self)(self.rows, *(part.to(device) for part in (self.row, *self._parts)))


@dataclass(frozen=True)
class EventTokens(Tokens):
    """A token for each event. Here a `row` is a whole stay, and `age` rises with the time into it."""

    time: Tensor  # microseconds since the stay began


class History(NamedTuple):
    """The events of some stays, and the stay and the time of each prediction that is made in them."""

    events: EventTokens
    stay: Tensor
    time: Tensor

    def take(self, rows: Tensor) -> "History":
        stays, stay = self.stay[rows].unique(return_inverse=True)
        return History(self.events.take(stays), stay, self.time[rows])

    def to(self, device: torch.device) -> "History":
        return History(self.events.to(device), self.stay.to(device), self.time.to(device))


class TokenSpace(NamedTuple):
    """How many codes there are. The first `numeric` of them carry `summaries` values each."""

    codes: int
    numeric: int
    summaries: int


@dataclass(frozen=True)
class Pieces:
    """One modality's segments, slices or chunks, in order of `row`. Each becomes a token."""

    form: str  # wave, spectrogram, image, words or vectors
    row: Tensor
    age: Tensor
    data: Tensor
    summary: Tensor | None = None  # of each piece's whole recording, as the baselines have it

    def where(self, keep: Tensor) -> "Pieces":
        return self._each(lambda part: part[keep])

    def to(self, device: torch.device) -> "Pieces":
        return self._each(lambda part: part.to(device))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Pieces":
        summary = None if self.summary is None else change(self.summary)
        return Pieces(self.form, change(self.row), change(self.age), change(self.data), summary)


@dataclass(frozen=True)
class Batch:
    """`pieces` is by the modality's number, and leaves out one that no row has.

    It has a `history` if the network reads each stay in one causal pass.
    """

    tokens: Tokens
    pieces: dict[int, Pieces] = field(default_factory=dict)
    history: History | None = None

    @property
    def rows(self) -> int:
        return self.tokens.rows

    def to(self, device: torch.device) -> "Batch":
        pieces = {number: own.to(device) for number, own in self.pieces.items()}
        return Batch(self.tokens.to(device), pieces, self.history and self.history.to(device))

    def changed(self, change: Callable[[Any], Any]) -> "Batch":
        """With the same change to its tokens and to the events of its history."""
        tokens, history = change(self.tokens), self.history
        return Batch(
            tokens, self.pieces, history and history._replace(events=change(history.events))
        )

    def split(self, parts: int) -> Iterator["Batch"]:
        for rows in torch.arange(self.rows).tensor_split(parts):
            own = {
                n: p.where((p.row >= rows[0]) & (p.row <= rows[-1])) for n, p in self.pieces.items()
            }
            pieces = {n: replace(p, row=p.row - rows[0]) for n, p in own.items() if len(p.row)}
            yield Batch(self.tokens.take(rows), pieces, self.history and self.history.take(rows))


B = TypeVar("B")


class Source(ABC, Generic[B]):
    """Rows that can be drawn in batches. The tokens are in memory, or mapped to it.

    What is drawn is a row, or with a `history` all the rows of a stay.
    """

    tokens: Tokens
    rows: int
    history: History | None = None

    @abstractmethod
    def take(self, rows: Tensor) -> B: ...

    @cached_property
    def whole(self) -> B:
        return self.take(torch.arange(self.rows))

    @property
    def draws(self) -> int:
        return self.history.events.rows if self.history else self.rows

    def rows_of(self, drawn: Tensor) -> Tensor:
        if not self.history:
            return drawn
        first, stop = (torch.searchsorted(self.history.stay, drawn + n) for n in (0, 1))
        return runs(first, stop - first)[1]

    def in_parts(self, drawn: Tensor, most: int) -> Sequence[Tensor]:
        """Of `most` rows each, or of as few whole stays as have that many."""
        if not self.history:
            return drawn.split(most)
        rows = torch.bincount(self.history.stay)[drawn]
        return drawn.split(
            ((rows.cumsum(0) - rows) // most).unique_consecutive(return_counts=True)[1].tolist()
        )


class Resident(Source[Batch]):
    """Tokens that stay on a device."""

    def __init__(self, tokens: Tokens, device: torch.device) -> None:
        self.tokens, self.rows = tokens.to(device), tokens.rows

    def take(self, rows: Tensor) -> Batch:
        return Batch(self.tokens.take(rows.to(self.tokens.row.device)))


def runs(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For every position in these runs: the number of its run, and the position."""
    run = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return run, torch.arange(len(run), device=run.device) + shift.index_select(0, run)

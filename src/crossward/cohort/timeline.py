"""Events that are stored once, and which prediction times know each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from crossward.errors import InputError
from crossward.metrics.ranges import changes

HOUR = 3_600_000_000  # in microseconds
MOST_COPIES = 200_000_000


class Windows(NamedTuple):
    """For each row and key that has any: the positions of the oldest and the latest event it knows.

    They count in the `order` that sorts the events by `group`, a stay and a key, and then by time.
    """

    order: np.ndarray
    group: np.ndarray
    row: np.ndarray
    oldest: np.ndarray
    latest: np.ndarray


@dataclass(frozen=True)
class Timeline:
    """The prediction times of some rows. A stay's rows are together, and in order of time.

    A table of events has each one once, under the first `row` that knows it, with its `hours` before
    that row's time. The stay's later rows know it too, until it is older than the `lookback`. A static
    input has no `hours`, and never expires. The table is in order of row, and each code is oldest first.
    """

    stay: np.ndarray  # numbered from 0
    elapsed: np.ndarray  # microseconds since the stay began
    lookback: int | None = None

    @classmethod
    def of(cls, points: pl.DataFrame, lookback: timedelta | None) -> "Timeline":
        elapsed = (pl.col("prediction_time") - pl.col("start")).dt.total_microseconds()
        goes_on = (pl.col("stay") == pl.col("stay").shift()) & (elapsed.diff() >= 0)
        stay, times = points.select(
            stay=(~goes_on.fill_null(False)).cum_sum().cast(pl.Int64) - 1, time=elapsed.fill_null(0)
        )
        reach = None if lookback is None else lookback // timedelta(microseconds=1)
        return cls(stay.to_numpy(), times.to_numpy(), reach)

    @classmethod
    def once(cls, rows: int) -> "Timeline":
        return cls(np.arange(rows), np.zeros(rows, int))

    @classmethod
    def joined(cls, parts: Sequence["Timeline"]) -> "Timeline":
        before = np.cumsum([0, *(part.stays for part in parts)])
        stay = np.concatenate([part.stay + n for part, n in zip(parts, before, strict=False)])
        return cls(stay, np.concatenate([part.elapsed for part in parts]), parts[0].lookback)

    @property
    def stays(self) -> int:
        return int(self.stay[-1]) + 1 if len(self.stay) else 0

    @property
    def repeats(self) -> bool:
        return self.stays < len(self.stay)

    @cached_property
    def edges(self) -> np.ndarray:
        """Each stay's first row, and then the number of rows."""
        return self.stay.searchsorted(np.arange(self.stays + 1))

    def __getitem__(self, rows: np.ndarray | slice) -> "Timeline":
        stay = self.stay[rows]
        return Timeline(
            np.cumsum(np.diff(stay, prepend=-1) > 0) - 1, self.elapsed[rows], self.lookback
        )

    def times(self, row: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """In microseconds since the stay began, so that an event on a boundary is placed exactly."""
        return self.elapsed[row] - np.rint(np.where(np.isnan(hours), 0, hours) * HOUR).astype(
            np.int64
        )

    def stops(self, row: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """For each event, one past the last row that knows it."""
        stay = self.stay[row]
        if self.lookback is None or not self.repeats:
            return self.edges[stay + 1]
        expired = self._first_row(stay, self.times(row, hours) + self.lookback + 1)
        return np.where(np.isnan(hours), self.edges[stay + 1], expired)

    def counts(self, row: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """How many of these events each row knows."""
        size = len(self.stay) + 1
        first, stop = (np.bincount(own, minlength=size) for own in (row, self.stops(row, hours)))
        return (first - stop).cumsum()[:-1]

    def hours_before(self, later: np.ndarray, row: np.ndarray, hours: np.ndarray) -> np.ndarray:
        """Each event's hours before another row of its stay."""
        before = in_hours(self.elapsed[later] - self.times(row, hours))
        return np.where(np.isnan(hours), np.nan, before)

    def seen_from(self, events: pl.DataFrame, row: np.ndarray) -> pl.DataFrame:
        """Each event under another row of its stay."""
        hours = pl.Series(self.hours_before(row, *stamps(events)), nan_to_null=True)
        return events.with_columns(row=row.astype(np.uint32), hours=hours)

    def ages(self, events: pl.DataFrame) -> pl.Series:
        """Each event's hours before the last prediction that knows it."""
        events = events.select("row", "hours").drop_nulls()
        return (
            self.seen_from(events, self.stops(*stamps(events)) - 1) if self.repeats else events
        )["hours"]

    def kept(self, events: pl.DataFrame, keep: np.ndarray) -> pl.DataFrame:
        """The events for `self[keep]`. One whose row goes passes to the next that knows it."""
        row = events["row"].to_numpy()
        if not (self.repeats and np.diff(keep)[np.diff(self.stay) == 0].any()):
            return renumbered(events, keep)
        following = np.append(np.flatnonzero(keep), len(keep))[(keep.cumsum() - keep)[row]]
        is_known = following < self.stops(*stamps(events))
        moved = renumbered(self.seen_from(events.filter(is_known), following[is_known]), keep)
        return moved if self[keep].repeats else _by_row_and_code(moved)

    def delayed(self, events: pl.DataFrame, hours: float) -> pl.DataFrame:
        """The events as they would be known if each were stamped this much later."""
        events, row = events.with_columns(pl.col("hours") - hours), events["row"].to_numpy()
        row = np.maximum(row, self._first_row(self.stay[row], self.times(*stamps(events))))
        is_known = row < self.edges[self.stay[events["row"].to_numpy()] + 1]
        return self.seen_from(events.filter(is_known), row[is_known]).sort(
            "row", maintain_order=True
        )

    def known(self, events: pl.DataFrame) -> pl.DataFrame:
        """A copy of each event for every row that knows it, in order of row and code."""
        if not self.repeats:
            return events
        index, row = unrolled(events["row"].to_numpy(), self.stops(*stamps(events)))
        return _by_row_and_code(self.seen_from(events[index], row))

    def apart(self) -> "Timeline":
        """For the events that `known` gives: each row is a stay of its own."""
        return replace(self, stay=np.arange(len(self.stay)))

    def windows(self, row: np.ndarray, hours: np.ndarray, key: np.ndarray) -> Windows:
        """`key` is a number from 0 for each event. A static input's window has only its latest value."""
        group = self.stay[row] * (int(key.max(initial=0)) + 1) + key
        order = group.argsort(kind="stable")
        first, hours, opens = row[order], hours[order], changes(group[order])
        group, stop = opens.cumsum() - 1, self.stops(first, hours)
        # An event is its key's latest until the next one comes.
        until = stop.copy()
        np.minimum(stop[:-1], first[1:], out=until[:-1], where=~opens[1:])
        latest, row = unrolled(first, until)
        stride = len(self.stay) + 1
        oldest = (group * stride + stop).searchsorted(group[latest] * stride + row, "right")
        return Windows(order, group, row, np.where(np.isnan(hours[latest]), latest, oldest), latest)

    def one_each(self, events: pl.DataFrame, *by: str, oldest: bool = False) -> pl.DataFrame:
        """For each row, the latest or `oldest` event that it knows with each value of these columns."""
        key = events.select(pl.struct(by).rank("dense") if len(by) > 1 else _number(by[0]))
        found = self.windows(*stamps(events), key.to_series().to_numpy())
        return self.seen_from(
            events[found.order[found.oldest if oldest else found.latest]], found.row
        )

    def _first_row(self, stay: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Of each stay at or after each time, or else the row after its last."""
        moments, rank = np.unique(self.elapsed, return_inverse=True)
        stride = len(moments) + 1
        return (self.stay * stride + rank).searchsorted(stay * stride + moments.searchsorted(time))


def unrolled(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the numbers in these ranges, each after the position of its range."""
    counts = np.maximum(stop - first, 0)
    if counts.sum() > MOST_COPIES:
        raise InputError(
            f"The predictions have {counts.sum():,} inputs in all, over the limit of "
            f"{MOST_COPIES:,}. Shorten task.lookback, or predict less often."
        )
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (first - (counts.cumsum() - counts))[index]


def stamps(events: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and hours, with NaN for a static input."""
    return events["row"].to_numpy(), events["hours"].to_numpy()


def in_hours(microseconds: np.ndarray) -> np.ndarray:
    """Always by the same arithmetic, since an edge between two token windows is some event's own hours."""
    return microseconds * (1 / HOUR)


def renumbered(table: pl.DataFrame, keep: np.ndarray) -> pl.DataFrame:
    """The entries of the rows that are kept, with those rows numbered afresh."""
    table = table.filter(keep[table["row"].to_numpy()])
    return table.with_columns(row=(keep.cumsum(dtype=np.uint32) - 1)[table["row"].to_numpy()])


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Categorical).to_physical()


def _by_row_and_code(events: pl.DataFrame) -> pl.DataFrame:
    codes = pl.Enum(events["code"].unique().sort())  # numbers sort much faster than text
    return events.sort("row", pl.col("code").cast(codes), maintain_order=True)

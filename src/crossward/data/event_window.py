"""Which events lie in a study's window, and whether they fit the stays at all."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from crossward.data.columns import Columns
from crossward.settings import SMALL_SAMPLE

MIN_COVERAGE = 0.25  # the share of subjects that should have some event
SLACK = timedelta(days=1)  # results often come in after a stay's end
FAR = timedelta(days=200 * 365)


@dataclass(frozen=True)
class EventWindow:
    """The events that a study can use: those in these spans of a stay, and all with these codes."""

    since: timedelta = -FAR  # from the stay's start
    until: timedelta | None = FAR  # from its start, or None for its end
    codes: tuple[str, ...] = ()


EVERYTHING = EventWindow()


class Spans:
    """Tells whether an event lies in any span of its subject, or of its stay if that has no date."""

    def __init__(self, stays: pl.DataFrame, window: EventWindow, owner: str) -> None:
        last = pl.col("end").fill_null(datetime(9999, 1, 1))
        spans = (
            stays.select(
                owner,
                since=pl.col("start") + window.since,
                until=last if window.until is None else pl.col("start") + window.until,
            )
            .sort(owner, "until")
            .with_columns(pl.col("since").cum_min(reverse=True).over(owner))
        )
        self.owner, self.spans = owner, spans
        self.ends = np.unique(spans["until"].to_physical().to_numpy())
        self.keys = self._keys(spans[owner], spans["until"])
        # By owner's number. Most have one span, which these bounds then settle with no search.
        numbers = pl.int_range(stays.height + 1, dtype=pl.UInt32, eager=True).to_frame(owner)
        bounds = spans.group_by(owner).agg(pl.min("since"), pl.max("until"), several=pl.len() > 1)
        self.bounds = numbers.join(bounds, on=owner, how="left", maintain_order="left").drop(owner)

    def _keys(self, owner: pl.Series, time: pl.Series) -> np.ndarray:
        rank = self.ends.searchsorted(time.to_physical().to_numpy())
        return owner.cast(pl.Int64).to_numpy() * len(self.ends) + rank

    def hold(self, events: pl.DataFrame) -> pl.Series:
        owner, time = events[self.owner], events["time"]
        since, until, several = (column.gather(owner) for column in self.bounds)
        inside = ((time >= since) & (time <= until)).fill_null(False)
        unsure = (inside & several).arg_true()
        first = self.keys.searchsorted(self._keys(owner.gather(unsure), time.gather(unsure)))
        return inside.scatter(unsure, time.gather(unsure) >= self.spans["since"].gather(first))


class EventCoverage:
    """How all of a source's events together lie over its stays."""

    def __init__(self, stays: pl.DataFrame, columns: Columns, owner: str) -> None:
        self.stays, self.columns = stays, columns
        self.is_extract = columns.data.format == "tables"
        self.whole_stays = Spans(stays, EventWindow(-SLACK, None), owner)
        self.covered = np.zeros(stays["subject"].n_unique() + 1, dtype=bool)
        self.events = self.after = 0

    def add(self, events: pl.DataFrame, in_window: pl.Series) -> None:
        """A database also has lifelong records, so there an event at any time covers its subject."""
        self.events += events.height
        subject = events["subject"].to_numpy()
        self.covered[subject[in_window.to_numpy() | (not self.is_extract)]] = True
        if self.is_extract:
            rest = events.filter(~self.covered[subject])
            self.covered[rest.filter(self.whole_stays.hold(rest))["subject"].to_numpy()] = True
            end = self.stays["end"].gather(events["stay"]) + SLACK
            self.after += int(((events["time"] > end) & events["is_own"] & ~in_window).sum())

    def check(self, *, has_outcomes: bool) -> None:
        """`has_outcomes` says that some events were outcomes, so having no others is no surprise."""
        ledger, subjects = self.columns.ledger, len(self.covered) - 1
        if self.after > max(self.events / 2, 2):
            ledger.doubt(
                "events",
                "Most events fall after the end of their own stay",
                f"In {self.columns.data.place} that is {self.after:,} of {self.events:,}. Check "
                "data.time_unit, data.date_order and the stays' ends.",
            )
        expected = self.events or (self.is_extract and not has_outcomes)
        few = subjects >= SMALL_SAMPLE and (covered := self.covered.sum()) < MIN_COVERAGE * subjects
        if few and expected and not self.columns.data.only:
            ledger.doubt(
                "events",
                "Few patients have any event in their stay",
                f"In {self.columns.data.place} it is {covered:,} of {subjects:,}. Check that the "
                "events were exported whole, with the ids, dates and time unit of the stays.",
            )

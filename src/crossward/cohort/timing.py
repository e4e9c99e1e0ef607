"""When each stay gets its predictions."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import polars as pl

from crossward.cohort.death import DEATH_CODES
from crossward.cohort.settings import Every, Timing
from crossward.data.event_window import FAR, EventWindow
from crossward.data.parsing.times import TIME, YEAR
from crossward.data.records import Records
from crossward.errors import InputError

MOST_POINTS = 20_000_000


def prediction_points(
    records: Records,
    timing: Timing,
    now: pl.Series | None = None,
    followed: pl.Series | None = None,
) -> pl.DataFrame:
    """The stays, with a row for each `prediction_time`. Every stay has at least one.

    Repeated predictions run to the stay's end, or in an open stay for as long as it was `followed`,
    or else to its last event. With `now` they stop at that moment, and it has one of its own.
    """
    at, stays = timing.predict_at, records.stays
    if records.is_timed and at is None:
        raise InputError(
            "task.predict_at is needed, because there are timed inputs and those after the "
            "prediction must be cut off. Give a duration such as 24h, or discharge."
        )
    if at == "discharge" and records.is_timed:
        require_end(records, "Predicting at discharge from events")
    if at is not None or records.is_timed:
        require_known_ends(records)
    if at is None:
        return stays.with_columns(prediction_time=pl.lit(None, TIME))
    if isinstance(at, timedelta):
        return stays.with_columns(prediction_time=pl.col("start") + at)
    if not isinstance(at, Every):
        return stays.with_columns(prediction_time="end")
    if now is None:
        require_end(records, "Predicting every few hours")
        last = stays["end"] if followed is None else stays["end"].fill_null(followed)
        last = last.fill_null(_last_event(records))
    else:
        last = pl.select(pl.min_horizontal(stays["end"], now)).to_series()
    step = at.every // timedelta(microseconds=1)
    counts = ((last - stays["start"]).dt.total_microseconds() // step).fill_null(1).clip(1)
    if counts.sum() > MOST_POINTS:
        raise InputError(
            f"task.predict_at gives {counts.sum():,} predictions, over the limit of "
            f"{MOST_POINTS:,}. Predict less often, or check the stays' end times."
        )
    points = stays.with_columns(number=pl.int_ranges(1, counts + 1)).explode("number")
    elapsed = pl.duration(microseconds=pl.col("number") * step)
    points = points.with_columns(prediction_time=pl.col("start") + elapsed).drop("number")
    if now is None:
        return points
    time, stay = points["prediction_time"], points["stay"]
    earlier = points.filter((time < now.gather(stay)) & (time <= last.gather(stay)))
    return pl.concat([earlier, stays.with_columns(prediction_time=now)])


def event_window(timing: Timing, outcomes: Iterable[str] = ()) -> EventWindow:
    """The events worth reading: those that can be inputs, and those that can be outcomes."""
    at, back = timing.predict_at, timing.lookback or timedelta(0)
    codes = (*outcomes, *DEATH_CODES)
    if isinstance(at, timedelta):
        return EventWindow(at - back if timing.lookback is not None else timedelta(0), at, codes)
    return EventWindow(-back, FAR if at is None else None, codes)


def require_known_ends(records: Records) -> None:
    """The stays were read without these checks, since a study with no timing does not need them."""
    records.columns.require_mapped("end")
    if records.has_end:
        records.columns.times("end", "data")


def require_end(records: Records, purpose: str) -> None:
    if not records.has_end:
        raise InputError(
            f"{purpose} needs the time at which each stay ended, but {records.columns.where} has "
            "no `end` column. Name it in data.columns, as in `columns: {end: discharged}`."
        )


def follow_up_end(records: Records) -> pl.Series | None:
    """For each stay, when observation stops: `data.follow_up_end` as a column, date or `complete`."""
    given, columns = records.data.follow_up_end, records.columns
    if given is None:
        return None
    if given == "complete":
        return pl.repeat(datetime(9999, 1, 1), records.stays.height, dtype=TIME, eager=True)
    if columns.has(given):
        stops = columns.stamps(given, "data.follow_up_end")["time"]
        # A placeholder says that follow-up goes on, but the extract shows nothing past its own end.
        return last_recorded(records).zip_with(columns.placeholders(given, stops), stops)
    return read_moment(records, given, "data.follow_up_end")


def open_until(records: Records) -> pl.Series:
    """For each stay with no end, until when it is known to have gone on.

    By default that is the source's last record, unless the stay would then be the longest of all. Such
    a stay more likely lacks its end than is still open.
    """
    stays, nothing = records.stays, pl.repeat(None, records.stays.height, dtype=TIME, eager=True)
    if not records.has_end:
        return nothing
    if records.data.follow_up_end not in (None, "complete"):
        until = follow_up_end(records)
    elif records.columns.dated and not records.data.dates_shifted:
        last, longest = pl.lit(last_recorded(records)), (pl.col("end") - pl.col("start")).max()
        until = stays.select(pl.when(last - pl.col("start") <= longest).then(last)).to_series()
    else:
        return nothing
    return stays.select(pl.when(pl.col("end").is_null()).then(until)).to_series()


def last_recorded(records: Records) -> pl.Series:
    """The source's last admission or discharge, once for each stay.

    A discharge that is over a year after the last admission is likely mistyped.
    """
    end = pl.when(pl.col("end") <= pl.max("start") + YEAR).then("end")
    last = pl.max_horizontal("start", end).max()
    return records.stays.with_columns(last=last)["last"]


def read_moment(records: Records, text: str, key: str) -> pl.Series:
    """One timestamp that the user typed, once for each stay. A date means that day is over."""
    time = records.columns.clock.read(pl.Series([text]), key, role="moment")
    if time.dtype != TIME or time.has_nulls() or not records.columns.dated:
        raise InputError(
            f"{key} is {text!r}, but must be a date such as 2024-03-01 14:30, and the stays need "
            "start dates."
        )
    return time.new_from_index(0, records.stays.height)


def _last_event(records: Records) -> pl.Series:
    if records.events is None:
        return records.stays["start"]
    owner = "subject" if records.shares_clock else "stay"
    last = records.events.group_by(owner).agg(pl.col("time").max())
    return records.stays.join(last, on=owner, how="left", maintain_order="left")["time"]

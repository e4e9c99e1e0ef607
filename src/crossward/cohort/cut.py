"""The cut at the prediction time: the only way from records to a model's inputs."""

import logging
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from crossward.cohort.settings import Timing
from crossward.cohort.timeline import Timeline, in_hours, unrolled
from crossward.data.codes import matching
from crossward.data.columns import Columns
from crossward.data.operands import declared_units
from crossward.data.parsing.ids import NAMED_LIKE_AN_ID
from crossward.data.parsing.names import header_key
from crossward.data.parsing.times import looks_like_times
from crossward.data.records import Records
from crossward.data.schema import INPUT_SCHEMA, OPERAND, STATIC_PREFIX
from crossward.errors import InputError

log = logging.getLogger(__name__)

# Billing codes, and events with no time, are known only when their stay ends.
KNOWN_AT_END = pl.col("time").is_null() | pl.col("billed")


def cut_events(
    records: Records, points: pl.DataFrame, timing: Timing, timeline: Timeline
) -> pl.DataFrame:
    """What became known at each point, with its `unit`. `points` gives each one's `row`.

    An event exactly at the prediction time counts, and so does one exactly `lookback` before it.
    """
    schema = pl.Schema([*INPUT_SCHEMA.items(), ("unit", pl.String())])
    firsts = timeline.edges[:-1]
    opening = points.select("stay", "row")[firsts]
    statics = static_values(records.columns, records.data.static)
    parts = [_static(opening, code, values) for code, values in statics]
    if records.events is not None:
        ignored = matching(records.events["code"], records.data.ignore)
        events = records.events.filter(~pl.col("code").is_in(ignored))
        events = at_stay_end(records.stays, records.discharges, events, KNOWN_AT_END)
        now = points["prediction_time"]
        since = points["start"] if timing.lookback is None else now - timing.lookback
        after_the_last = (now.shift() + timedelta(microseconds=1)).scatter(firsts, None)
        since = pl.select(pl.max_horizontal(since, after_the_last)).to_series()
        parts.append(rows_between(records, events, points, since)[0])
    inputs = pl.concat(
        [schema.to_frame(), *(part.select(schema.names()).cast(schema) for part in parts)]
    )
    return with_declared_units(records, points, inputs)


def at_stay_end(
    stays: pl.DataFrame, ends: pl.Series, events: pl.DataFrame, late: pl.Expr
) -> pl.DataFrame:
    """Move the `late` rows to the end of their stay, and mark them as `moved`."""
    events = events.with_columns(moved=late)
    moved = events.filter("moved")
    if moved.is_empty():
        return events
    log.info(f"{moved.height:,} billing codes or untimed rows count from the end of their stay.")
    # One that names no stay belongs to the last that began by that day. Its stamp may be a bare date.
    stays = stays.select("subject", "start", during="stay").sort("start")
    moved = (
        moved.with_columns(day_end=pl.col("time").dt.truncate("1d").dt.offset_by("1d"))
        .sort("day_end")
        .join_asof(
            stays,
            left_on="day_end",
            right_on="start",
            by="subject",
            allow_exact_matches=False,
            check_sortedness=False,
        )
    )
    stay = moved["stay"].fill_null(moved["during"])
    end = ends.gather(stay)
    # In a stay that is still open it is not yet known. Before any stay, its own time holds.
    moved = moved.with_columns(
        time=pl.when(end.is_not_null() | stay.is_null()).then(pl.max_horizontal("time", end))
    )
    return pl.concat(
        [events.filter(~pl.col("moved")), moved.select(events.columns).drop_nulls("time")]
    )


def static_values(columns: Columns, names: Sequence[str]) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each static input, and each column that one is derived from."""
    for name in names:
        if looks_like_times(columns.cells(name, "data.static")):
            raise InputError(
                f"data.static: {columns.place(name)} holds dates, which would not carry over to other "
                "years. Derive a number from it in data.derive, such as an age."
            )
        yield (
            header_key(name),
            columns.values(name, "data.static").with_columns(unit=columns.unit(name)),
        )
    for name in columns.derivations(names):
        for operand, values in columns.operands.get(f"data.derive.{name}", {}).items():
            if not columns.sources(
                operand, "data"
            ) & columns.id_columns and not NAMED_LIKE_AN_ID.search(operand):
                yield f"{name}{OPERAND}{operand}", values.with_columns(unit=None)


def _static(points: pl.DataFrame, name: str, values: pl.DataFrame) -> pl.DataFrame:
    return (
        values[points["stay"]]
        .with_columns(points["row"], code=pl.lit(STATIC_PREFIX + name), hours=None)
        .filter(pl.col("value").is_not_null() | pl.col("category").is_not_null())
    )


def rows_between(
    records: Records, events: pl.DataFrame, points: pl.DataFrame, since: pl.Series
) -> tuple[pl.DataFrame, np.ndarray]:
    """Each point's rows from `since` to its prediction time, and the point's position for each."""
    owner = "subject" if records.shares_clock else "stay"
    events = events.drop_nulls(owner)
    # A cohort numbers its subjects across sources, so the source's own number comes from the stay.
    owners = records.stays[owner].gather(points["stay"])
    columns = events[owner], events["time"], owners, since, points["prediction_time"]
    point, index, hours = known_between(*(own.to_numpy() for own in columns))
    return events[index].with_columns(row=points["row"].gather(point), hours=hours), point


def known_between(
    owner: np.ndarray, time: np.ndarray, point_owner: np.ndarray, since: np.ndarray, now: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point and each of its owner's events from `since` to `now`: their places and hours."""
    # With events sorted by owner and time, each point's inputs are one run of them.
    moments, rank = np.unique(time, return_inverse=True)
    stride = len(moments) + 1
    keys = owner.astype(np.int64) * stride + rank
    order = keys.argsort()
    bounds = np.array([moments.searchsorted(since), moments.searchsorted(now, "right")])
    point, index = unrolled(
        *keys[order].searchsorted(point_owner.astype(np.int64) * stride + bounds)
    )
    return point, order[index], in_hours((now[point] - time[order[index]]).astype(np.int64))


def with_declared_units(
    records: Records, points: pl.DataFrame, inputs: pl.DataFrame
) -> pl.DataFrame:
    """`data.units` states a unit where the file does not, for all sites or for one."""
    if not records.data.units:
        return inputs
    stay = points["stay"].gather(inputs["row"])
    for name, by_site in records.data.units.items():
        codes = matching(inputs["code"], as_event_or_static(name))
        declared = declared_units(by_site, records.stays["site"]).gather(stay)
        stated = pl.when(pl.col("code").is_in(codes)).then(declared)
        inputs = inputs.with_columns(pl.col("unit").fill_null(stated))
    return inputs


def as_event_or_static(name: str) -> tuple[str, str]:
    return name, STATIC_PREFIX + header_key(name)

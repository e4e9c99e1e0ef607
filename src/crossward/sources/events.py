"""Events, read in batches so that only those a study can use are ever held."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from crossward.sources import dictionary
from crossward.sources.cells import as_text, read_values, without_sentinels
from crossward.sources.codes import code_map, matching
from crossward.sources.columns import Columns
from crossward.sources.overflow import Overflow, Room
from crossward.sources.owners import Owners, require_filled, shares_clock
from crossward.sources.settings import EVERY, DataSettings
from crossward.sources.times import TIME

log = logging.getLogger(__name__)

EVENT_SCHEMA = pl.Schema(
    {
        "subject": pl.UInt32(),
        "stay": pl.UInt32(),
        "time": TIME,
        "value": pl.Float64(),
        "category": pl.String(),
        "code": pl.Categorical(),
        "unit": pl.Categorical(),
    }
)
FAR = timedelta(days=200 * 365)


@dataclass(frozen=True)
class Reach:
    """The events that a study can use: those in these spans of a stay, and all with these codes."""

    since: timedelta = -FAR  # from the stay's start
    until: timedelta | None = FAR  # from its start, or None for its end
    codes: tuple[str, ...] = ()


def read_events(
    tables: Mapping[str, Iterable[pl.DataFrame]],
    stays: pl.DataFrame,
    columns: Columns,
    reach: Reach,
    room: Room | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame, Overflow | None]:
    """The events within reach, and for every code its rows and at least how many subjects have it.

    Events past the `room` for them go to the overflow. With no `room` all are held.
    """
    data, (names, units) = columns.data, code_map(columns.data)
    only = [
        *(
            n
            for name in data.only
            for n in (dictionary.units() if name == "dictionary" else [name])
        ),
        *reach.codes,
    ]
    spans = _Spans(stays, reach, "subject" if shares_clock(stays, columns) else "stay")
    kept, counts, mapped = [EVENT_SCHEMA.to_frame()], [], set()
    overflow, held = None, 0
    for where, batches in tables.items():
        owners = Owners(where, stays, columns)
        for batch in batches:
            require_filled(batch, "code", where)
            code = batch["code"] if batch["code"].dtype == pl.String else as_text(batch["code"])
            unit = as_text(batch["unit"]) if "unit" in batch.columns else pl.lit(None, pl.String)
            if names:
                written = code.str.to_lowercase()
                mapped |= set(written.unique()) & names.keys()
                code = written.replace_strict(
                    names, default=None, return_dtype=pl.String
                ).fill_null(code)
                unit = pl.coalesce(
                    unit, written.replace_strict(units, default=None, return_dtype=pl.String)
                )
            batch = batch.with_columns(code=code.cast(pl.Categorical), unit=unit)
            if data.only:
                batch = batch.filter(pl.col("code").is_in(matching(batch["code"], only)))
            details = _values(batch, where, data).hstack(batch.select("code", "unit"))
            events = owners.place(batch, details)
            counts.append(
                events.group_by("code").agg(rows=pl.len(), subjects=pl.col("subject").n_unique())
            )
            always = matching(counts[-1]["code"], [*reach.codes, *data.billing_codes])
            events = events.filter(
                spans.hold(events) | pl.col("time").is_null() | pl.col("code").is_in(always)
            )
            kept.append(events.select(EVENT_SCHEMA.names()).cast(EVENT_SCHEMA))
            held += events.height
            if room and held > room.events:
                first = 0 if overflow is None else len(kept) - 1
                overflow = overflow or room.overflow(stays)
                for number in range(first, len(kept)):
                    overflow.add(kept[number].drop_nulls("subject"))
                    kept[number] = _for_labels(kept[number], reach, spans.owner)
        owners.finish()
    if unused := sorted(names.keys() - mapped):
        log.warning(f"data.codes: {len(unused):,} codes match no event, such as {unused[0]!r}.")
    empty = pl.DataFrame(
        schema={"code": pl.Categorical, "rows": pl.UInt32(), "subjects": pl.UInt32}
    )
    totals = pl.concat([empty, *counts]).group_by(pl.col("code").cast(pl.String))
    return pl.concat(kept), totals.agg(pl.sum("rows"), pl.max("subjects")).sort("code"), overflow


def _for_labels(events: pl.DataFrame, reach: Reach, owner: str) -> pl.DataFrame:
    """The outcomes' events, and the last of each stay if predictions may run on until then."""
    needed = pl.col("code").is_in(matching(events["code"], reach.codes))
    if reach.until is None:
        needed |= pl.int_range(pl.len()).over(owner) == pl.col("time").arg_max().over(owner)
    return events.filter(needed)


class _Spans:
    """Tells whether an event lies in any span of its subject, or of its stay if that has no date."""

    def __init__(self, stays: pl.DataFrame, reach: Reach, owner: str) -> None:
        last = pl.col("end").fill_null(datetime(9999, 1, 1))
        spans = (
            stays.select(
                owner,
                since=pl.col("start") + reach.since,
                until=last if reach.until is None else pl.col("start") + reach.until,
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


def _values(table: pl.DataFrame, where: str, data: DataSettings) -> pl.DataFrame:
    blank = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
    code = table["code"]
    cells = without_sentinels(table.get_column("value", default=blank), data.missing.get(EVERY, ()))
    for name, sentinels in data.missing.items():
        if name != EVERY and (codes := matching(code, [name])):
            cells = without_sentinels(cells, sentinels).zip_with(code.is_in(codes), cells)
    where = f"{where}, column 'value',"
    if not (categories := matching(code, data.categorical)):
        return read_values(cells, where, data.decimal)
    declared = code.is_in(categories)
    values = read_values(pl.select(pl.when(~declared).then(cells)).to_series(), where, data.decimal)
    return values.with_columns(
        category=as_text(cells).str.to_lowercase().zip_with(declared, values["category"])
    )

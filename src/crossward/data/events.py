"""Events, read in batches so that only those a study can use are ever held."""

import itertools
import logging
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from crossward.data.codes import code_map, is_billed, is_coded, matching, only_codes
from crossward.data.columns import Columns
from crossward.data.event_window import EVERYTHING, EventCoverage, EventWindow, Spans
from crossward.data.ledger import LINE, Account
from crossward.data.owners import Owners, require_filled, shares_clock
from crossward.data.parsing.cells import (
    as_text,
    read_units,
    read_values,
    with_levels,
    without_sentinels,
)
from crossward.data.parsing.times import TIME
from crossward.data.settings import EVERY, DataSettings
from crossward.data.store import EventStore, Overview, SpillPolicy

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
        "billed": pl.Boolean(),
        "occurred": TIME,
        "cancelled": pl.Boolean(),
    }
)


class Events(NamedTuple):
    kept: pl.DataFrame
    codes: pl.DataFrame  # for every code, its rows and at least how many subjects have it
    overflow: EventStore | None
    overview: pl.DataFrame | None


_CODE_SCHEMA = pl.Schema({"code": pl.String(), "rows": pl.UInt32(), "subjects": pl.UInt32()})
NO_EVENTS = Events(EVENT_SCHEMA.to_frame(), _CODE_SCHEMA.to_frame(), None, None)


def read_events(
    tables: Iterable[Iterable[tuple[Account, pl.DataFrame]]],
    stays: pl.DataFrame,
    columns: Columns,
    window: EventWindow,
    spill: SpillPolicy | None = None,
) -> Events:
    """The events in the window. If there are more than `spill` allows, they go to its store."""
    data, namer = columns.data, _Namer(columns.data)
    only = [*only_codes(data), *window.codes]
    ignore = () if window == EVERYTHING else data.ignore
    owner = "subject" if shares_clock(stays, columns) else "stay"
    spans, coverage = Spans(stays, window, owner), EventCoverage(stays, columns, owner)
    collector, owners = _Collector(stays, window, owner, spill), dict[Account, Owners]()
    counts = [NO_EVENTS.codes]
    code = pl.col("code")
    for account, batch in itertools.chain.from_iterable(tables):
        if account not in owners:
            owners[account] = Owners(account, stays, columns)
        require_filled(batch["code"], account.name)
        batch = namer.named(batch)
        if data.only:
            batch = account.drop(batch, {"Not in data.only": ~is_coded(batch, only)})
        distinct = batch["code"].unique()
        is_outcome = code.is_in(matching(distinct, window.codes))
        is_ignored = code.is_in(matching(distinct, ignore)) & ~is_outcome
        billed = code.is_in(matching(distinct, data.billing_codes, is_billed))
        details = event_values(batch, account.name, data).hstack(
            batch.select(
                pl.selectors.by_name("code", "unit", LINE, require_all=False),
                billed=billed | _mark(batch, "billed"),
                cancelled=_mark(batch, "cancelled"),
            )
        )
        events = owners[account].place(batch, details, is_outcome)
        counts.append(
            events.group_by("code")
            .agg(rows=pl.len(), subjects=pl.col("subject").n_unique())
            .cast(_CODE_SCHEMA)
        )
        timeless = pl.col("time").is_null() | pl.col("billed")
        events = events.with_columns(in_window=spans.hold(events) | timeless | is_outcome)
        inputs = events.filter(~is_outcome)
        coverage.add(inputs, inputs["in_window"])
        matters = (pl.col("in_window").any().over("code")) & ~is_ignored & ~pl.col("billed")
        owners[account].note_hours(events.filter(matters) if events["hour"].count() else events)
        reasons = {"In data.ignore": is_ignored, "Outside the inputs' window": ~pl.col("in_window")}
        collector.add(account.use(account.drop(events, reasons)))
    for one in owners.values():
        one.finish()
    codes = pl.concat(counts).group_by("code").agg(pl.sum("rows"), pl.max("subjects")).sort("code")
    if unused := sorted(namer.names.keys() - namer.mapped):
        log.warning(f"data.codes: {len(unused):,} codes match no event, such as {unused[0]!r}.")
    coverage.check(has_outcomes=bool(matching(codes["code"], window.codes)))
    overview = pl.concat(collector.overview.kept) if collector.overview else None
    return Events(pl.concat(collector.kept), codes, collector.overflow, overview)


def _mark(batch: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name).fill_null(False) if name in batch.columns else pl.lit(False)


class _Namer:
    """Gives codes and units the study's names for them."""

    def __init__(self, data: DataSettings) -> None:
        self.unit_names = data.unit_names
        self.names, self.units = code_map(data)
        self.mapped: set[str] = set()

    def named(self, batch: pl.DataFrame) -> pl.DataFrame:
        code = batch["code"] if batch["code"].dtype == pl.String else as_text(batch["code"])
        unit = pl.lit(None, pl.String)
        if "unit" in batch.columns:
            unit = pl.lit(read_units(batch["unit"], self.unit_names))
        if self.names:
            written = code.str.to_lowercase()
            self.mapped |= set(written.unique()) & self.names.keys()
            new, stated = (
                written.replace_strict(mapping, default=None, return_dtype=pl.String)
                for mapping in (self.names, self.units)
            )
            code, unit = new.fill_null(code), pl.coalesce(unit, stated)
        return batch.with_columns(code=code.cast(pl.Categorical), unit=unit)


class _Collector:
    """Holds the events until there are too many, and from then on only what the labels need."""

    def __init__(
        self, stays: pl.DataFrame, window: EventWindow, owner: str, spill: SpillPolicy | None
    ) -> None:
        self.stays, self.window, self.owner, self.spill = stays, window, owner, spill
        self.kept, self.held = [EVENT_SCHEMA.to_frame()], 0
        self.overflow: EventStore | None = None
        self.overview: Overview | None = None

    def add(self, events: pl.DataFrame) -> None:
        self.kept.append(events.select(EVENT_SCHEMA.names()).cast(EVENT_SCHEMA))
        self.held += events.height
        if not self.spill or self.held <= self.spill.events:
            return
        first = 0 if self.overflow is None else len(self.kept) - 1
        self.overflow = self.overflow or self.spill.store(self.stays)
        self.overview = self.overview or Overview(self.stays, self.spill.events // 5)
        for number in range(first, len(self.kept)):
            self.overflow.add(self.kept[number])
            self.overview.add(self.kept[number])
            self.kept[number] = _for_labels(self.kept[number], self.window, self.owner)


def _for_labels(events: pl.DataFrame, window: EventWindow, owner: str) -> pl.DataFrame:
    """The outcomes' events, and the last of each stay if predictions may run on until then."""
    needed = is_coded(events, window.codes)
    if window.until is None:
        needed |= pl.int_range(pl.len()).over(owner) == pl.col("time").arg_max().over(owner)
    return events.filter(needed)


def event_values(table: pl.DataFrame, where: str, data: DataSettings) -> pl.DataFrame:
    blank = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
    code = table["code"]
    cells = without_sentinels(table.get_column("value", default=blank), data.missing.get(EVERY, ()))
    for name, sentinels in data.missing.items():
        if name != EVERY and (codes := matching(code, [name])):
            cells = without_sentinels(cells, sentinels).zip_with(code.is_in(codes), cells)
    for name, levels in data.levels.items():
        if codes := matching(code, [name]):
            cells = with_levels(cells, levels).zip_with(code.is_in(codes), as_text(cells))
    where = f"{where}, column 'value',"
    if not (categories := matching(code, data.categorical)):
        return read_values(cells, where, data.decimal)
    declared = code.is_in(categories)
    values = read_values(pl.select(pl.when(~declared).then(cells)).to_series(), where, data.decimal)
    return values.with_columns(
        category=as_text(cells).str.to_lowercase().zip_with(declared, values["category"])
    )

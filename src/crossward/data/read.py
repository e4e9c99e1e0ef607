"""From a `data` section to Records."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from crossward.data.codes import matching
from crossward.data.columns import Columns
from crossward.data.dictionary import Dictionary
from crossward.data.event_window import EVERYTHING, EventWindow
from crossward.data.events import NO_EVENTS, read_events
from crossward.data.formats import (
    eicu,
    fhir,
    frames,
    meds,
    mimic4,
    omop,
    physionet2012,
    physionet2019,
    sql_tables,
    tables,
)
from crossward.data.joins import with_joins
from crossward.data.ledger import Ledger
from crossward.data.operands import align_operands
from crossward.data.parsing.names import require_columns
from crossward.data.recordings import read_recordings
from crossward.data.records import Records, Tables
from crossward.data.settings import EVERY, DataSettings
from crossward.data.sql.warehouse import Warehouse
from crossward.data.stays import read_stays
from crossward.data.store import SpillPolicy
from crossward.errors import InputError, quoted, suggest

log = logging.getLogger(__name__)

READERS: dict[str, Callable[[DataSettings, Ledger, Dictionary], Tables]] = {
    "tables": tables.read,
    "meds": meds.read,
    "omop": omop.read,
    "fhir": fhir.read,
    "mimic4": mimic4.read,
    "eicu": eicu.read,
    "physionet2012": physionet2012.read,
    "physionet2019": physionet2019.read,
}
LATEST = Dictionary()


def separate_sources(data: Sequence[DataSettings]) -> list[DataSettings]:
    """A source with a file or a folder for each hospital stands for several."""
    separate: list[DataSettings] = []
    for source in data:
        if isinstance(source, frames.FrameData):
            separate.append(source)
        elif source.path.exists():
            separate += tables.by_hospital(source) if source.format == "tables" else [source]
        else:
            raise InputError(
                f"data.path: {source.path} does not exist. Paths are relative to the study file."
            )
    return separate


def read_records(
    data: DataSettings,
    window: EventWindow | None = EVERYTHING,
    kinds: Mapping[str, str] | None = None,
    spill: SpillPolicy | None = None,
    dictionary: Dictionary = LATEST,
) -> Records:
    """With no `window`, only the stays are read. `kinds` fixes how expressions read their columns."""
    ledger = Ledger(data.accept)
    warehouse = Warehouse.of(data)
    # A database leaves out the codes that are not in `only`, so it must know of the outcomes' too.
    asked = (
        data.model_copy(update={"only": (*data.only, *window.codes)})
        if window and data.only
        else data
    )
    if isinstance(data, frames.FrameData):
        raw = frames.read(data, ledger)
    elif warehouse and data.format == "tables":
        raw = sql_tables.read(asked, ledger, warehouse)
    else:
        raw = READERS[data.format](asked, ledger, dictionary)
    unset = {key: value for key, value in raw.implies.items() if not getattr(data, key)}
    data = data.model_copy(update=unset)
    table = with_joins(raw.stays, raw.where, data, ledger, warehouse)
    columns = Columns(table, raw.where, data, kinds or {}, ledger)
    if (raw.events or raw.recordings) and not columns.has("subject_id"):
        require_columns([], table, raw.where, "subject_id")
    stays = read_stays(columns)
    events = NO_EVENTS
    if window and raw.events:
        events = read_events(raw.events, stays, columns, window, spill)
    has_events = raw.events and (events.codes.height or not window or data.format == "tables")
    recordings = [read_recordings(*batch, stays, columns) for batch in raw.recordings]
    return Records(
        data,
        stays,
        columns,
        events.kept if has_events else None,
        pl.concat(recordings) if recordings else None,
        raw.outcome_columns,
        events.codes,
        events.overflow,
        events.overview,
    )


def read_sources(
    data: Sequence[DataSettings], window: EventWindow = EVERYTHING, spill: SpillPolicy | None = None
) -> list[Records]:
    """A study's sources, for training."""
    sources = []
    for source in (separate := separate_sources(data)):
        log.info(f"Reading {source.place}")
        own_share = spill and replace(spill, share=1 / len(separate))
        sources.append(read_records(source, window, spill=own_share))
        # A new patient may have no events yet, but an extract to train on has some.
        empty = [file for file, rows in sources[-1].ledger.accounts.items() if not rows.read]
        if empty and source.format == "tables":
            raise InputError(
                f"{empty[0]} has no rows.{' Export it again.' * (not Warehouse.of(source))}"
            )
    _require_named_inputs(sources)
    _require_distinct_sites(sources)
    align_operands(sources)
    return sources


def _require_distinct_sites(sources: list[Records]) -> None:
    """Each OMOP database and FHIR server numbers and names its own places."""
    own = [
        r for r in sources if r.data.format in ("omop", "fhir") and not r.columns.is_derived("site")
    ]
    sites = Counter(site for records in own for site in records.stays["site"].drop_nulls().unique())
    if shared := sorted(site for site, count in sites.items() if count > 1):
        own[0].ledger.doubt(
            "site",
            f"Separate sources have sites of one name, which would be one site: {quoted(shared, 3)}",
            "If they are not, name them apart, as in `derive: {site: \"'north ' || site\"}`.",
        )


def _require_named_inputs(sources: list[Records]) -> None:
    """A misspelt name in these keys would otherwise do nothing, silently."""
    codes = pl.concat(records.codes["code"] for records in sources)
    for records in sources:
        for key in ("categorical", "missing", "units", "levels", "ignore", "only"):
            for name in getattr(records.data, key):
                is_column = any(other.columns.has(name) for other in sources)
                if not (name in (EVERY, "dictionary") or is_column or matching(codes, [name])):
                    raise InputError(
                        f"data.{key}: {name!r} is neither a column of {records.columns.where} nor an "
                        f"event code. {suggest(name, [*records.columns.names, *codes])}"
                    )

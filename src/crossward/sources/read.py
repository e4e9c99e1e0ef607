"""From a `data` section to Records."""

import logging
from collections.abc import Mapping, Sequence

import polars as pl

from crossward.errors import InputError, suggest
from crossward.sources import physionet2012, physionet2019, tables
from crossward.sources.columns import Columns
from crossward.sources.events import matching, read_events
from crossward.sources.recordings import read_recordings
from crossward.sources.records import Records
from crossward.sources.settings import EVERY, DataSettings
from crossward.sources.stays import read_stays

log = logging.getLogger(__name__)

READERS = {
    "tables": tables.read,
    "physionet2012": physionet2012.read,
    "physionet2019": physionet2019.read,
}


def read_records(data: DataSettings, kinds: Mapping[str, str] | None = None) -> Records:
    """`kinds` fixes how expressions read their columns, as a saved model needs."""
    if not data.path.exists():
        raise InputError(
            f"data.path: {data.path} does not exist. Paths are relative to the study file."
        )
    raw = READERS[data.format](data)
    if raw.time_unit:
        data = data.model_copy(update={"time_unit": raw.time_unit})
    columns = Columns(raw.stays, raw.where, data, kinds or {})
    stays = read_stays(columns)
    events = [read_events(table, where, stays, columns) for where, table in raw.events.items()]
    recordings = [read_recordings(t, where, stays, columns) for where, t in raw.recordings.items()]
    return Records(data, stays, columns, _joined(events), _joined(recordings), raw.outcome_columns)


def _joined(tables: list[pl.DataFrame]) -> pl.DataFrame | None:
    return pl.concat(tables) if tables else None


def read_sources(data: Sequence[DataSettings]) -> list[Records]:
    """A study's sources, for training."""
    sources = []
    for source in data:
        log.info(f"Reading {source.path}")
        sources.append(read_records(source))
        _require_named_inputs(sources[-1])
    return sources


def _require_named_inputs(records: Records) -> None:
    """A misspelt name in these keys would otherwise do nothing, silently."""
    data, events = records.data, records.events
    codes = (
        events["code"].unique().cast(pl.String)
        if events is not None
        else pl.Series(dtype=pl.String)
    )
    for key in ("categorical", "missing", "units", "ignore"):
        for name in getattr(data, key):
            if name != EVERY and not records.columns.has(name) and not matching(codes, [name]):
                raise InputError(
                    f"data.{key}: {name!r} is neither a column of {records.columns.where} nor an "
                    f"event code. {suggest(name, [*records.columns.names, *codes])}"
                )

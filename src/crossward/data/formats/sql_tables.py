"""The `tables` format, from the tables or queries of a database."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossward.data import service_log
from crossward.data.codes import may_be_needed
from crossward.data.formats import tables
from crossward.data.ledger import Ledger
from crossward.data.owners import IDS
from crossward.data.parsing.files import read_table, table_name
from crossward.data.parsing.names import find_column, lookalikes, unit_column
from crossward.data.recordings import recording_table
from crossward.data.records import Batch, Tables
from crossward.data.settings import (
    EVENT_COLUMNS,
    EVERY,
    RECORDING_COLUMNS,
    STAY_COLUMNS,
    DataSettings,
    EventFile,
    RecordingFile,
    Source,
    words_of,
)
from crossward.data.sql.table import Codes, OfStays, SqlTable
from crossward.data.sql.warehouse import Warehouse

# Columns of the stays that have a meaning even if the study does not name them.
MEANINGFUL = (
    *STAY_COLUMNS,
    "hospital_end",
    "left_alive",
    "death_undated",
    tables.REDCAP_VISIT,
    *tables.REDCAP_FORM,
)


def locate(
    source: Source, what: str, data: DataSettings, warehouse: Warehouse | None
) -> Path | SqlTable:
    """Beside a database, a name such as outcomes.csv is still a file."""
    if warehouse and (source.query or not table_name(Path(source.file.partition("#")[0]))):
        return warehouse.find(source, what)
    return data.folder / source.file


def read_whole(place: Path | SqlTable, data: DataSettings, *keys: str) -> pl.DataFrame:
    """Of a database, only the columns that the study may use. With no ids, all tell the rows apart."""
    if isinstance(place, Path):
        return read_table(place, *keys)
    names = list(place.fields)
    if data.mentioned is None or not find_column(names, keys[0]):
        return place.whole()
    needed = [
        name for name in names if words_of(name) in data.mentioned or find_column(MEANINGFUL, name)
    ]
    needed += [name for ours in ("start", "end", "death_time") for name in lookalikes(names, ours)]
    return place.whole([*needed, *filter(None, (unit_column(names, name) for name in needed))])


def read(data: DataSettings, ledger: Ledger, warehouse: Warehouse) -> Tables:
    def listed(name: str, kind: type[tables.F]) -> Iterator[tuple[Path | SqlTable, tables.F]]:
        entries = getattr(data, name)
        if entries is None:
            entries = [kind(file=name)] * (name in warehouse.tables)
        for number, entry in enumerate(entries, start=1):
            yield locate(entry, f"{name} query {number}", data, warehouse), entry

    source = data.stays if isinstance(data.stays, Source) else Source(file=data.stays or "stays")
    place, subject = (
        locate(source, "stays query", data, warehouse),
        data.columns.get("subject_id", "subject_id"),
    )
    stays = tables.stays_in(read_whole(place, data, subject), data, ledger.account(place), ledger)
    events = [
        tables.file_events(own, entry, data.columns | entry.columns, ledger)
        if isinstance(own, Path)
        else _events(own, entry, place, data, ledger)
        for own, entry in listed("events", EventFile)
    ]
    recordings = []
    for own, listing in listed("recordings", RecordingFile):
        account, mapping = ledger.account(own), data.columns | listing.columns
        needed = [*RECORDING_COLUMNS, *mapping.values()]
        table = account.take(read_table(own) if isinstance(own, Path) else own.whole(needed))
        folder = own.parent if isinstance(own, Path) else data.folder
        recordings.append((account, recording_table(table, account, folder, listing, mapping)))
    implies = service_log.SETTINGS if service_log.is_service_log(data.path) else {}
    return Tables(stays, str(place), events, implies, recordings=recordings)


def _events(
    table: SqlTable, entry: EventFile, stays: Path | SqlTable, data: DataSettings, ledger: Ledger
) -> Iterator[Batch]:
    account, mapping, names = (
        ledger.account(table),
        data.columns | entry.columns,
        list(table.fields),
    )
    found = {
        ours: find_column(names, mapping.get(ours, ours)) or find_column(names, ours)
        for ours in EVENT_COLUMNS
    }
    needed = [name for name in found.values() if name]
    for code, variable in entry.wide.items():
        value = variable.value or code
        needed += filter(None, (value, variable.time, unit_column(names, value)))
    if not entry.wide:  # these show a column that should have been mapped
        needed += [
            name for ours in ("value", "unit", "result_time") for name in lookalikes(names, ours)
        ]
    is_clear = (
        EVERY not in entry.wide
        if entry.wide
        else all(found[ours] for ours in ("time", "code", "value"))
    )
    owners = None
    if (
        isinstance(stays, SqlTable)
        and (subject := found["subject_id"])
        and not find_column(data.derive, "subject_id")
    ):
        # Rows with a stay's id in place of the subject's are fetched too, so that they stop the study.
        owners = OfStays(subject, stays, [data.columns.get(name, name) for name in IDS])
    codes = None
    if data.only and not entry.wide and (column := found["code"]):
        codes = Codes(column, lambda cells: may_be_needed(cells, data))
    for batch in table.batches(needed if is_clear else None, account, owners, codes):
        yield account, tables.events_in(account.take(batch), entry, mapping, account, ledger)

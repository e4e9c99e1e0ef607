"""The `tables` format: a stays table and, if there are any, events and recordings tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import polars as pl

from crossward.data.dictionary import Dictionary
from crossward.data.ledger import LINE, Account, Ledger
from crossward.data.parsing.cells import as_text, read_values, require_clear_dots, without_blanks
from crossward.data.parsing.files import find_table, read_batches, read_table
from crossward.data.parsing.headers import NoHeaderError
from crossward.data.parsing.ids import NAMED_LIKE_AN_ID
from crossward.data.parsing.names import (
    find_column,
    header_key,
    lookalikes,
    map_columns,
    require_columns,
    unit_column,
)
from crossward.data.recordings import recording_table
from crossward.data.records import Batch, Tables
from crossward.data.settings import (
    EVENT_COLUMNS,
    EVERY,
    DataSettings,
    EventFile,
    RecordingFile,
    TableFile,
    WideColumn,
)
from crossward.errors import InputError, suggest
from crossward.outputs import is_clutter

F = TypeVar("F", bound=TableFile)
# REDCap's column that names a repeating form, with raw and with labelled headers.
REDCAP_FORM = ("redcap_repeat_instrument", "repeat_instrument")
REDCAP_VISIT = "redcap_event_name"


def by_hospital(data: DataSettings) -> list[DataSettings]:
    """A source for each match of a `*` in `stays`, or for each folder that has a stays table."""
    if data.path.is_file() or data.database:
        return [data]
    if isinstance(data.stays, str) and "*" in data.stays:
        before, _, after = data.stays.partition("*")
        paths = [path.relative_to(data.path).as_posix() for path in _matches(data.path, data.stays)]
        return [_for_hospital(data, p[len(before) : len(p) - len(after)]) for p in paths] or [data]
    if _stays_file(data):
        return [data]
    folders = [
        data.model_copy(update={"path": p, "name": p.name}) for p in sorted(data.path.iterdir())
    ]
    return [source for source in folders if source.path.is_dir() and _stays_file(source)] or [data]


def _matches(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not is_clutter(path))


def _for_hospital(data: DataSettings, name: str) -> DataSettings:
    """With the hospital's name in place of the `*` in each file's name."""
    own: dict[str, object] = {"name": name, "stays": str(data.stays).replace("*", name, 1)}
    for key in ("events", "recordings", "join"):
        if files := getattr(data, key):
            own[key] = tuple(
                f.model_copy(update={"file": f.file.replace("*", name, 1)}) for f in files
            )
    return data.model_copy(update=own)


def _stays_file(data: DataSettings) -> Path | None:
    if data.path.is_file():
        return data.path
    if not data.stays:
        return find_table(data.path, "stays")
    name = data.stays if isinstance(data.stays, str) else data.stays.file
    return data.path / name if (data.path / name.partition("#")[0]).exists() else None


def read(data: DataSettings, ledger: Ledger, _: Dictionary) -> Tables:
    """`data.path` is a folder, or the stays table itself."""
    if (path := _stays_file(data)) is None:
        raise InputError(
            f"{data.path} has no {data.stays or 'stays.csv, stays.xlsx or stays.parquet'}. Name the "
            "stays table in data.stays."
        )
    try:
        table = read_table(path, data.columns.get("subject_id", "subject_id"))
    except NoHeaderError:
        if "subject_id" in data.columns:
            raise
        table = read_table(path)  # with no ids, each row is a subject
    stays = stays_in(table, data, ledger.account(path), ledger)
    events = [
        file_events(file, entry, data.columns | entry.columns, ledger)
        for file, entry in _files(data, EventFile, "events", data.events)
    ]
    recordings = []
    for file, entry in _files(data, RecordingFile, "recordings", data.recordings):
        account, mapping = ledger.account(file), data.columns | entry.columns
        table = account.take(read_table(file, *_ids(mapping)))
        recordings.append((account, recording_table(table, account, file.parent, entry, mapping)))
    return Tables(stays, str(path), events, recordings=recordings)


def stays_in(
    table: pl.DataFrame, data: DataSettings, account: Account, ledger: Ledger
) -> pl.DataFrame:
    """The rows that are stays."""
    table = without_repeats(account.take(table), account)
    if not data.decimal:
        require_clear_dots(table, account.name)
    visit = find_column(table.columns, REDCAP_VISIT)
    if visit and table[visit].n_unique() > 1 and "stay_id" not in data.columns:
        ledger.doubt(
            visit,
            f"The stays table has a row for each {visit}, so one patient would count several times",
            "Export one event as the stays, and the others as tables for data.join or data.events.",
        )
    return account.use(table)


def without_repeats(table: pl.DataFrame, account: Account) -> pl.DataFrame:
    """REDCap's export has a further row for each time that a repeating form was filled in."""
    forms = [
        pl.col(name).is_not_null() for name in table.columns if header_key(name) in REDCAP_FORM
    ]
    return account.drop(table, {"A repeating form of REDCap": pl.any_horizontal(False, *forms)})


def _ids(mapping: dict[str, str]) -> list[str]:
    return [mapping.get(name, name) for name in ("subject_id", "stay_id")]


def _files(
    data: DataSettings, kind: type[F], name: str, listed: tuple[F, ...] | None
) -> Iterator[tuple[Path, F]]:
    if listed is None:
        found = None if data.path.is_file() else find_table(data.path, name)
        listed = (kind(file=found.name),) if found else ()
    for entry in listed:
        matches = _matches(data.folder, entry.file) if "*" in entry.file else []
        yield from ((file, entry) for file in matches or [data.folder / entry.file])


def file_events(
    path: Path, entry: EventFile, mapping: dict[str, str], ledger: Ledger
) -> Iterator[Batch]:
    account = ledger.account(path)
    for table in read_batches(path, *_ids(mapping), may_be_empty=True):
        yield account, events_in(account.take(table), entry, mapping, account, ledger)


def events_in(
    table: pl.DataFrame, entry: EventFile, mapping: dict[str, str], account: Account, ledger: Ledger
) -> pl.DataFrame:
    """One row an event, under our column names."""
    needed = {*entry.columns} if entry.wide else {*entry.columns, "result_time", "value", "unit"}
    found = map_columns(table, account.name, mapping, EVENT_COLUMNS, needed)
    if entry.wide:
        return _wide_to_long(table, found, entry, account)
    require_columns(found, table, account.name, "time", "code")
    _require_mapped(table, found, Path(account.name).name, ledger)
    return pl.DataFrame({ours: table[theirs] for ours, theirs in found.items()})


def _wide_to_long(
    table: pl.DataFrame, found: dict[str, str], file: EventFile, account: Account
) -> pl.DataFrame:
    """One row a filled cell. `found` has the table's names for the ids and the shared times."""
    where = account.name

    def column(name: str) -> pl.Series:
        if (theirs := find_column(table.columns, name)) is None:
            raise InputError(
                f"{where} has no column {name!r}, which `wide` names. {suggest(name, table.columns)}"
            )
        return table[theirs]

    variables = dict(file.wide)
    if variables.pop(EVERY, None):
        named = [n for code, v in variables.items() for n in (v.value or code, v.time) if n]
        units = (unit_column(table.columns, name) for name in table.columns)
        taken = {*found.values(), *units, *(column(name).name for name in named)}
        variables |= {name: WideColumn() for name in table.columns if name not in taken}
    # Here `NULL` and `NA` are empty cells, since an empty cell is no event at all.
    measured = {column(variable.value or code).name for code, variable in variables.items()}
    table = table.with_columns(
        without_blanks(table[n]) for n in measured if table[n].dtype == pl.String
    )
    blanks = (table[name].is_null() for name in measured)
    table = account.drop(table, {"No value": pl.all_horizontal(blanks)})
    shared = {LINE: pl.int_range(table.height, eager=True)} | {
        name: table[found[name]]
        for name in ("subject_id", "stay_id", "time", "result_time")
        if name in found
    }
    values = {code: column(variable.value or code) for code, variable in variables.items()}
    if not all(cells.dtype == pl.Float64 or cells.dtype.is_integer() for cells in values.values()):
        values = {code: as_text(cells) for code, cells in values.items()}
    parts = []
    for code, variable in variables.items():
        if not variable.time:
            require_columns(found, table, where, "time")
        own = {"time": column(variable.time)} if variable.time else {}
        stated = unit_column(table.columns, values[code].name)
        unit = pl.coalesce(stated and as_text(table[stated]), pl.lit(variable.unit, pl.String))
        part = pl.DataFrame(shared | own | {"value": values[code]})
        part = part.with_columns(code=pl.lit(code), unit=unit).drop_nulls("value")
        parts.append(part.select(sorted(part.columns)))
    return pl.concat(parts, how="vertical_relaxed")


def _require_mapped(table: pl.DataFrame, found: dict[str, str], file: str, ledger: Ledger) -> None:
    """Stops if values, units or result times seem to be there under another name."""
    others = [c.name for c in table if c.name not in found.values() and c.count()]
    for ours in ("value", "unit", "result_time"):
        if not others or (ours in found and table[found[ours]].count()):
            continue
        names = lookalikes(others, ours)
        if ours == "value":
            names = [n for n in names if n not in lookalikes(names, "result_time")]
            names = names or [name for name in others if _holds_amounts(table[name])]
        for name in names[:1]:
            ledger.doubt(
                name,
                f"{file} has no `{ours}`, but its column {name!r} looks like it",
                f"Name it in data.columns, as in `columns: {{{ours}: {name}}}`.",
            )


def _holds_amounts(cells: pl.Series) -> bool:
    if NAMED_LIKE_AN_ID.search(header_key(cells.name)) or cells.name.startswith("unnamed_"):
        return False
    plain = cells.dtype.is_numeric() or cells.dtype == pl.String
    return plain and read_values(cells, cells.name, ".")["value"].count() > cells.count() / 2

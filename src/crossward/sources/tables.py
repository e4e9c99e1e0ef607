"""The `tables` format: a stays table and, if there are any, events tables."""

from pathlib import Path

import polars as pl

from crossward.errors import InputError
from crossward.sources.files import find_table, map_columns, read_table, require_columns
from crossward.sources.records import Tables
from crossward.sources.settings import EVENT_COLUMNS, DataSettings, EventFile


def read(data: DataSettings) -> Tables:
    """`data.path` is a folder, or the stays table itself."""
    if data.path.is_file():
        folder, stays, files = data.path.parent, data.path, data.events or ()
    else:
        folder = data.path
        found = folder / data.stays if data.stays else find_table(folder, "stays")
        if found is None:
            raise InputError(
                f"{folder} has no stays.csv or stays.parquet. Name the stays table in data.stays."
            )
        stays, files = found, _found_events(folder) if data.events is None else data.events
    return Tables(
        read_table(stays, _subject_column(data)),
        str(stays),
        {
            str(folder / file.file): _events(folder / file.file, data.columns | file.columns)
            for file in files
        },
    )


def _subject_column(data: DataSettings) -> str:
    return data.columns.get("subject_id", "subject_id")


def _found_events(folder: Path) -> tuple[EventFile, ...]:
    found = find_table(folder, "events")
    return (EventFile(file=found.name),) if found else ()


def _events(path: Path, mapping: dict[str, str]) -> pl.DataFrame:
    table = read_table(path, mapping.get("subject_id", "subject_id"))
    found = map_columns(table, str(path), mapping, EVENT_COLUMNS)
    require_columns(found, table, str(path), "subject_id", "time", "code")
    return table.select(**{ours: pl.nth(table.columns.index(name)) for ours, name in found.items()})

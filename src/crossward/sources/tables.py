"""The `tables` format: a stays table and, if there are any, events and recordings tables."""

from pathlib import Path
from typing import TypeVar

import polars as pl

from crossward.errors import InputError
from crossward.sources.files import find_table, map_columns, read_table, require_columns
from crossward.sources.recordings import read_recording_table
from crossward.sources.records import Tables
from crossward.sources.settings import (
    EVENT_COLUMNS,
    DataSettings,
    EventFile,
    RecordingFile,
    TableFile,
)
from crossward.sources.wide import lengthen

F = TypeVar("F", bound=TableFile)


def read(data: DataSettings) -> Tables:
    """`data.path` is a folder, or the stays table itself."""
    folder = data.path.parent if data.path.is_file() else data.path

    def files(kind: type[F], name: str, listed: tuple[F, ...] | None) -> dict[str, F]:
        """Each file under the name that messages give it. One may be listed twice."""
        if listed is None:
            found = None if data.path.is_file() else find_table(folder, name)
            listed = (kind(file=found.name),) if found else ()
        named: dict[str, F] = {}
        for number, file in enumerate(listed, start=1):
            where = str(folder / file.file)
            named[f"{where} (entry {number})" if where in named else where] = file
        return named

    stays = (
        data.path
        if data.path.is_file()
        else folder / data.stays
        if data.stays
        else find_table(folder, "stays")
    )
    if stays is None:
        raise InputError(
            f"{folder} has no stays.csv or stays.parquet. Name the stays table in data.stays."
        )
    return Tables(
        read_table(stays, data.columns.get("subject_id", "subject_id")),
        str(stays),
        events={
            where: _events(folder / file.file, file, data.columns | file.columns)
            for where, file in files(EventFile, "events", data.events).items()
        },
        recordings={
            where: read_recording_table(folder / file.file, file, data.columns | file.columns)
            for where, file in files(RecordingFile, "recordings", data.recordings).items()
        },
    )


def _events(path: Path, file: EventFile, mapping: dict[str, str]) -> pl.DataFrame:
    table = read_table(path, *(mapping.get(name, name) for name in ("subject_id", "stay_id")))
    needed = {*file.columns} if file.wide else {*file.columns, "result_time", "value", "unit"}
    found = map_columns(table, str(path), mapping, EVENT_COLUMNS, needed)
    if file.wide:
        return lengthen(table, found, file, str(path))
    require_columns(found, table, str(path), "time", "code")
    return pl.DataFrame({ours: table[theirs] for ours, theirs in found.items()})

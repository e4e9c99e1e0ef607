"""The `tables` format: a stays table and, if there are any, events and recordings tables."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import polars as pl

from crossward.errors import InputError
from crossward.sources.files import find_table, read_batches, read_table
from crossward.sources.names import map_columns, require_columns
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


def by_hospital(data: DataSettings) -> list[DataSettings]:
    """A source for each match of a `*` in `stays`, or for each folder that has a stays table."""
    if data.path.is_file():
        return [data]
    if data.stays and "*" in data.stays:
        before, _, after = data.stays.partition("*")
        paths = [
            path.relative_to(data.path).as_posix() for path in sorted(data.path.glob(data.stays))
        ]
        return [_for_hospital(data, p[len(before) : len(p) - len(after)]) for p in paths] or [data]
    if _stays_file(data):
        return [data]
    folders = [
        data.model_copy(update={"path": p, "name": p.name}) for p in sorted(data.path.iterdir())
    ]
    return [source for source in folders if source.path.is_dir() and _stays_file(source)] or [data]


def _for_hospital(data: DataSettings, name: str) -> DataSettings:
    def own(files: tuple[TableFile, ...] | None) -> tuple[TableFile, ...]:
        return tuple(
            f.model_copy(update={"file": f.file.replace("*", name, 1)}) for f in files or ()
        )

    listed = {
        key: own(getattr(data, key))
        for key in ("events", "recordings", "join")
        if getattr(data, key)
    }
    return data.model_copy(
        update={"name": name, "stays": str(data.stays).replace("*", name, 1), **listed}
    )


def _stays_file(data: DataSettings) -> Path | None:
    if data.path.is_file():
        return data.path
    if not data.stays:
        return find_table(data.path, "stays")
    return data.path / data.stays if (data.path / data.stays.partition("#")[0]).exists() else None


def read(data: DataSettings) -> Tables:
    """`data.path` is a folder, or the stays table itself."""
    if (path := _stays_file(data)) is None:
        raise InputError(
            f"{data.path} has no {data.stays or 'stays.csv, stays.xlsx or stays.parquet'}. Name the "
            "stays table in data.stays."
        )
    stays = read_table(path, data.columns.get("subject_id", "subject_id"))
    rows = Counter({str(path): stays.height})
    return Tables(
        stays,
        str(path),
        events={
            where: _events(file, entry, data.columns | entry.columns, rows, where)
            for where, file, entry in _files(data, EventFile, "events", data.events)
        },
        recordings={
            where: read_recording_table(file, entry, data.columns | entry.columns)
            for where, file, entry in _files(data, RecordingFile, "recordings", data.recordings)
        },
        rows=rows,
    )


def _files(
    data: DataSettings, kind: type[F], name: str, listed: tuple[F, ...] | None
) -> Iterator[tuple[str, Path, F]]:
    """Each file, with the name that messages give it. One may be listed twice."""
    if listed is None:
        found = None if data.path.is_file() else find_table(data.path, name)
        listed = (kind(file=found.name),) if found else ()
    seen = set()
    for number, entry in enumerate(listed, start=1):
        matches = sorted(data.folder.glob(entry.file)) if "*" in entry.file else []
        for file in matches or [data.folder / entry.file]:
            yield f"{file} (entry {number})" if file in seen else str(file), file, entry
            seen.add(file)


def _events(
    path: Path, entry: EventFile, mapping: dict[str, str], rows: Counter[str], where: str
) -> Iterator[pl.DataFrame]:
    rows[where] = 0
    keys = (mapping.get(name, name) for name in ("subject_id", "stay_id"))
    for table in read_batches(path, *keys, may_be_empty=True):
        rows[where] += table.height
        yield events_in(table, entry, mapping, str(path))


def events_in(
    table: pl.DataFrame, entry: EventFile, mapping: dict[str, str], where: str
) -> pl.DataFrame:
    """One row an event, under our column names."""
    needed = {*entry.columns} if entry.wide else {*entry.columns, "result_time", "value", "unit"}
    found = map_columns(table, where, mapping, EVENT_COLUMNS, needed)
    if entry.wide:
        return lengthen(table, found, entry, where)
    require_columns(found, table, where, "time", "code")
    return pl.DataFrame({ours: table[theirs] for ours, theirs in found.items()})

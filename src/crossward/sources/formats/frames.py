"""The `tables` format, from pandas or Polars frames in memory."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, Protocol

import polars as pl
import pyarrow as pa
from pydantic import Field

from crossward.errors import InputError, quoted
from crossward.sources.files import distinct_names, tidied
from crossward.sources.formats.tables import events_in
from crossward.sources.recordings import recording_table
from crossward.sources.records import Tables
from crossward.sources.settings import DataSettings, EventFile, RecordingFile


class Frame(Protocol):
    """A pandas or Polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class FrameData(DataSettings):
    """An entry's `file` in `events` or `recordings` names a frame."""

    format: Literal["tables"] = "tables"
    path: Path = Path("frames")
    frames: dict[str, Any] = Field(exclude=True, repr=False)


def as_table(frame: Frame, name: str) -> pl.DataFrame:
    """As if it had been read from Parquet. A pandas index that has a name is a column."""
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"{name} is a {type(frame).__name__}. Give a pandas or Polars DataFrame.")
    try:
        table = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(pa.table(frame))
    except (pa.ArrowException, pl.exceptions.PolarsError, ValueError) as error:
        raise InputError(f"{name} cannot be read ({error}). Give each column one type.") from None
    table = table.select(pl.exclude("^__index_level_.*$")).fill_nan(None)
    distinct_names(name, table.columns)
    return tidied(table)


def read(data: FrameData) -> Tables:
    def frame(name: str) -> pl.DataFrame:
        if name not in data.frames:
            raise InputError(f"data: there is no frame {name!r}, only {quoted(data.frames)}.")
        rows[f"the {name} frame"] = data.frames[name].height
        return data.frames[name]

    rows: Counter[str] = Counter()
    events = data.events or [EventFile(file=name) for name in data.frames.keys() & {"events"}]
    recordings = data.recordings or [
        RecordingFile(file=n) for n in data.frames.keys() & {"recordings"}
    ]
    tables: dict[str, list[pl.DataFrame]] = {}
    found = Tables(frame("stays"), "the stays frame", rows=rows, events=tables)
    for entry in events:
        where, table = f"the {entry.file} frame", frame(entry.file)
        where += " again" * sum(name.startswith(where) for name in tables)
        tables[where] = (
            [events_in(table, entry, data.columns | entry.columns, where)] if table.height else []
        )
    for listed in recordings:
        where = f"the {listed.file} frame"
        where += " again" * sum(name.startswith(where) for name in found.recordings)
        mapping = data.columns | listed.columns
        found.recordings[where] = recording_table(
            frame(listed.file), where, Path.cwd(), listed, mapping
        )
    return found

"""A folder that holds a database's tables, one file (or one folder of parts) each."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossward.errors import InputError, quoted
from crossward.sources.cells import NO_NUMBER, as_ids, as_text, without_sentinels
from crossward.sources.files import read_batches, table_name

DEPTH = 3


def tables_under(folder: Path) -> dict[str, list[Path]]:
    """By name in lower case. A folder of Parquet parts has its own name."""
    found: dict[str, list[Path]] = {}
    for depth in range(1, DEPTH + 1):
        for path in sorted(folder.glob("/".join("*" * depth))):
            parts = path.is_dir() and any(path.glob("*.parquet"))
            if name := path.name.lower().removesuffix(".parquet") if parts else table_name(path):
                found.setdefault(name, []).append(path)
    return found


class Database:
    """Columns come in lower case and as text, whatever the files' types."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title, self.rows = folder, title, Counter[str]()
        self._tables = tables_under(folder)

    def has(self, name: str) -> bool:
        return name in self._tables

    def path(self, name: str) -> Path:
        found = self._tables.get(name, [])
        found = [path for path in found if path.is_file()] or found
        if len(found) != 1:
            cause = f"several {name} tables: {quoted(found)}" if found else f"no {name} table"
            raise InputError(
                f"{self.folder} has {cause}. Point data.path at one {self.title} database."
            )
        return found[0]

    def batches(self, name: str, needed: str, optional: str = "") -> Iterator[pl.DataFrame]:
        """Names are separated by spaces. An optional column that is absent is null."""
        path, columns = self.path(name), [*needed.split(), *optional.split()]
        self.rows[str(path)] = 0
        for batch in read_batches(path, columns[0], may_be_empty=True):
            self.rows[str(path)] += batch.height
            batch = batch.rename(str.lower)
            if absent := [column for column in needed.split() if column not in batch.columns]:
                raise InputError(
                    f"{path} has no column {absent[0]!r}, which {self.title} requires. Export the "
                    "whole table."
                )
            blank = pl.repeat(None, batch.height, dtype=pl.String, eager=True)
            yield pl.DataFrame(
                {c: _text(batch[c], path) if c in batch.columns else blank for c in columns}
            )

    def table(
        self, name: str, needed: str, optional: str = "", *, required: bool = True
    ) -> pl.DataFrame:
        empty = pl.DataFrame(schema=dict.fromkeys(f"{needed} {optional}".split(), pl.String))
        table = pl.concat(
            [empty, *(self.batches(name, needed, optional) if required or self.has(name) else [])]
        )
        if required and table.is_empty():
            raise InputError(f"{self.path(name)} has no rows. Export it again.")
        return table


def _text(cells: pl.Series, path: Path) -> pl.Series:
    where = f"{path}, column {cells.name!r},"
    if cells.name.endswith(("itemid", "concept_id", "offset")):
        return _whole_numbers(as_text(cells) if cells.dtype != pl.String else cells, where)
    if cells.name.endswith("id"):
        return as_ids(cells, where)
    return cells if cells.dtype == pl.String else as_text(cells)


def _whole_numbers(text: pl.Series, where: str) -> pl.Series:
    """Written plainly, as they are looked up. R writes 100000 as 1e+05, and pandas as 100000.0."""
    if text.cast(pl.Int64, strict=False).null_count() == text.null_count():
        return text
    text = without_sentinels(text, NO_NUMBER)
    number = text.cast(pl.Float64, strict=False)
    whole = (number == number.round()) & ~text.str.contains(r"\.\d{3}$")
    if len(others := text.filter(~whole.fill_null(False)).drop_nulls()):
        raise InputError(
            f"{where} has {others[0]!r}, but must hold plain whole numbers. Export it again."
        )
    return number.cast(pl.Int64).cast(pl.String)

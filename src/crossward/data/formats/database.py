"""A standard database's tables: in a database, or in a folder with a file (or a folder of parts) each."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from crossward.data.codes import may_be_needed
from crossward.data.ledger import Account, Ledger
from crossward.data.parsing.cells import (
    NO_NUMBER,
    NULLS,
    as_text,
    without_blanks,
    without_sentinels,
)
from crossward.data.parsing.files import read_batches, table_name
from crossward.data.parsing.ids import as_ids, require_undamaged
from crossward.data.records import Batch
from crossward.data.settings import DataSettings
from crossward.data.sql.table import Codes, OfStays, SqlTable
from crossward.data.sql.warehouse import Warehouse
from crossward.errors import InputError, quoted

DEPTH = 3
INCOMPLETE = {"No code": pl.col("code").is_null(), "No time": pl.col("time").is_null()}
START_YEAR = pl.col("start").str.extract(r"(\d{4})").cast(pl.Int32)
# In other columns `NA` is a blank, as R writes it.
FREE_TEXT = ("value", "value_as_string", "label", "name", "string", "drug")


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

    def __init__(self, data: DataSettings, title: str, ledger: Ledger) -> None:
        self.data, self.title, self.ledger = data, title, ledger
        self._warehouse = warehouse = Warehouse.of(data)
        self._tables: Mapping[str, Sequence[Path | SqlTable]] = (
            warehouse.tables if warehouse else tables_under(data.path)
        )
        self._owners: OfStays | None = None

    def has(self, name: str) -> bool:
        return name in self._tables

    def path(self, name: str) -> Path | SqlTable:
        found = self._tables.get(name, [])
        found = [own for own in found if isinstance(own, Path) and own.is_file()] or found
        if len(found) != 1:
            cause = f"several {name} tables: {quoted(found)}" if found else f"no {name} table"
            advice = (
                self._warehouse.hint
                if self._warehouse
                else f" Point data.path at one {self.title} database."
            )
            raise InputError(f"{self.data.place} has {cause}.{advice}")
        return found[0]

    def has_rows(self, name: str) -> bool:
        if not self.has(name):
            return False
        if isinstance(path := self.path(name), SqlTable):
            return not path.head(1).is_empty()
        return any(batch.height for batch in read_batches(path, may_be_empty=True))

    def stays_are_in(
        self, name: str, subject: str, among: tuple[str, Sequence[str]] | None = None
    ) -> None:
        """So that a database can keep back the events of everyone else."""
        if isinstance(table := self.path(name), SqlTable):
            self._owners = OfStays(subject, table, [subject], among)

    def batches(
        self, name: str, needed: str, optional: str = "", code: pl.Expr | None = None
    ) -> Iterator[Batch]:
        """Names are separated by spaces. An optional column that is absent is null.

        `code` makes each event's code from one column, or a blank where that does not settle it.
        """
        account, codes = self.ledger.account(self.path(name)), None
        if code is not None and self.data.only and (names := code.meta.root_names()):

            def are_needed(cells: pl.Series) -> pl.Series:
                table = _text(cells.alias(names[0]), account.name).to_frame()
                return may_be_needed(table.select(code).to_series(), self.data)

            codes = Codes(names[0], are_needed)
        batches = self._batches(name, needed, optional, account, self._owners, codes)
        return ((account, account.take(batch)) for batch in batches)

    def _batches(
        self, name: str, needed: str, optional: str, *narrowing: Any
    ) -> Iterator[pl.DataFrame]:
        path, columns = self.path(name), [*needed.split(), *optional.split()]
        if isinstance(path, Path):
            batches = read_batches(path, columns[0], may_be_empty=True)
        else:
            batches = path.batches(columns, *narrowing)
        for batch in batches:
            batch = batch.rename(str.lower)
            if absent := [column for column in needed.split() if column not in batch.columns]:
                raise InputError(
                    f"{path} has no column {absent[0]!r}, which {self.title} requires. Export the "
                    "whole table."
                )
            blank = pl.repeat(None, batch.height, dtype=pl.String, eager=True)
            yield pl.DataFrame(
                {c: _text(batch[c], str(path)) if c in batch.columns else blank for c in columns}
            )

    def table(self, name: str, needed: str, optional: str = "", *, required: bool = True) -> Batch:
        """A whole table, with its account. One that is absent and not required is empty."""
        empty = pl.DataFrame(schema=dict.fromkeys(f"{needed} {optional}".split(), pl.String))
        if not required and not self.has(name):
            return Account(name), empty
        account = self.ledger.account(self.path(name))
        table = account.take(pl.concat([empty, *self._batches(name, needed, optional)]))
        if required and table.is_empty():
            raise InputError(
                f"{self.path(name)} has no rows.{' Export it again.' * (not self._warehouse)}"
            )
        return account, table

    def as_events(self, name: str, events: pl.DataFrame) -> Iterator[Batch]:
        """Events that are made from a table which was read for the stays."""
        account = self.ledger.account(self.path(name))
        yield account, account.drop(account.take(events), INCOMPLETE)


def described_by(
    stays: pl.DataFrame, lookup: Batch, key: str, ledger: Ledger, their_key: str | None = None
) -> pl.DataFrame:
    """The stays with the columns of a table that has one row for each `key`."""
    (account, table), theirs = lookup, their_key or key
    known = pl.col(theirs).is_in(stays[key].drop_nulls().implode()).fill_null(False)
    require_undamaged(table.filter(~known)[theirs], stays[key].drop_nulls(), account.name, ledger)
    reasons = {
        "Belongs to no stay": ~known,
        "Repeats another row": ~pl.struct(pl.all()).is_first_distinct(),
    }
    table = account.use(account.drop(table, reasons))
    if (twice := table.filter(pl.col(theirs).is_duplicated())).height:
        raise InputError(
            f"{account.name} has different rows for the {theirs} {twice[theirs][0]!r}. Keep one."
        )
    return stays.join(table, left_on=key, right_on=theirs, how="left", maintain_order="left")


def _text(cells: pl.Series, path: str) -> pl.Series:
    where = f"{path}, column {cells.name!r},"
    if cells.name.endswith(("itemid", "concept_id", "offset")):
        return _whole_numbers(as_text(cells) if cells.dtype != pl.String else cells, where)
    if cells.name.endswith("id"):
        return as_ids(cells, where)
    if cells.dtype != pl.String:
        return as_text(cells)
    if cells.name.endswith(FREE_TEXT) and not cells.name.startswith(("unit_", "care_site")):
        return cells.replace(NULLS, None)
    return without_blanks(cells)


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

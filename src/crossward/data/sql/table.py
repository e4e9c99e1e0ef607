"""One table or query of a database, from which only the needed columns and rows are fetched."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import available_timezones

import polars as pl
import pyarrow as pa

from crossward.data.ledger import Account
from crossward.data.parsing.cells import as_text
from crossward.data.parsing.files import tidied
from crossward.data.parsing.headers import distinct_names
from crossward.data.parsing.names import find_column
from crossward.data.sql.sessions import Session, quoted_name
from crossward.errors import InputError

if TYPE_CHECKING:
    from crossward.data.sql.warehouse import Warehouse

BATCH_ROWS = 100_000
MOST_BOUND = 2000  # SQL Server takes 2,100 parameters


class OfStays(NamedTuple):
    """Rows are needed if their `column` is in the column `theirs` of the `stays`.

    With `among`, only those stays count which have one of these numbers in that column.
    """

    column: str
    stays: "SqlTable"
    theirs: str
    among: tuple[str, Sequence[str]] | None = None


class Codes(NamedTuple):
    """From the different cells of this `column`, as text, to whether their rows may be needed."""

    column: str
    are_needed: Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class SqlTable:
    warehouse: "Warehouse"
    name: str
    source: str  # as it follows FROM

    def __str__(self) -> str:
        return f"{self.warehouse.name}/{self.name}"

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        with self.warehouse.session(str(self)) as session:
            fields = session.fields(self.source)
        distinct_names(str(self), [field.name for field in fields])
        return {field.name: field for field in fields}

    def head(self, rows: int) -> pl.DataFrame:
        with self.warehouse.session(str(self)) as session:
            sql = session.limited(self._select(session, self.fields), rows)
            found = next(self._fetched(session, sql, (), rows), None)
        return self._empty(self.fields) if found is None else tidied(found.head(rows))

    def whole(self, columns: Collection[str] | None = None) -> pl.DataFrame:
        if not (parts := list(self.batches(columns))):
            raise InputError(f"{self} has no rows.")
        return _joined(parts)

    def batches(
        self,
        columns: Collection[str] | None = None,
        account: Account | None = None,
        owners: OfStays | None = None,
        codes: Codes | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Rows that `owners` or `codes` rule out stay in the database. The `account` counts them."""
        names = [name for name in self.fields if columns is None or find_column(columns, name)]
        with self.warehouse.session(str(self)) as session:
            total, wanted, conditions = 0, 0, [self._of_owners(session, owners)] if owners else []
            if codes and self._field(codes.column):
                total, wanted, condition = self._of_codes(session, codes)
                conditions.append(condition)
            elif any(conditions):
                total = wanted = session.rows(f"SELECT COUNT(*) FROM {self.source}")[0][0]
            used = [own for own in conditions if own]
            where = " WHERE " * bool(used) + " AND ".join(sql for sql, _ in used)
            values, fetched = [value for _, own in used for value in own], 0
            for batch in self._fetched(
                session, self._select(session, names or self.fields) + where, values
            ):
                fetched += batch.height
                yield tidied(batch)
        if fetched < wanted and not (owners and conditions[0]):
            raise InputError(
                f"{self} gave {fetched:,} of its {wanted:,} rows. Read it while it is not changing."
            )
        if account and used:
            left_out = {
                "Not in data.only": total - wanted,
                "Belongs to no stay": max(0, wanted - fetched),
            }
            account.read += sum(left_out.values())
            account.left_out += Counter(left_out)

    def _field(self, name: str) -> pa.Field | None:
        return self.fields.get(find_column(self.fields, name) or "")

    def _empty(self, names: Iterable[str]) -> pl.DataFrame:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))

    def _select(self, session: Session, names: Iterable[str]) -> str:
        columns = (f"{session.exactly(self.fields[name])} AS {quoted_name(name)}" for name in names)
        return f"SELECT {', '.join(columns)} FROM {self.source}"

    def _fetched(
        self, session: Session, sql: str, values: Any, rows: int = BATCH_ROWS
    ) -> Iterator[pl.DataFrame]:
        """A time with a zone shows the hospital's own hour, since 00:00 there may be no real one."""
        zone = self.warehouse.data.timezone or session.zone
        intervals = [
            name for name, field in self.fields.items() if pa.types.is_interval(field.type)
        ]
        for batch in _gathered(session.batches(sql, values), rows):
            if (
                zoned := batch.select(pl.selectors.datetime(time_zone="*"))
            ).width and zone in available_timezones():
                batch = batch.with_columns(zoned.select(pl.all().dt.convert_time_zone(zone)))
            yield batch.cast(
                {name: pl.Duration("us") for name in intervals if name in batch.columns}
            )

    def _of_owners(self, session: Session, owners: OfStays) -> tuple[str, Any] | None:
        """Only for whole numbers. Ids in text are all fetched, so that a damaged one is found."""
        stays, listed = owners.stays, owners.among[1] if owners.among else ()
        fields = [self._field(owners.column), stays._field(owners.theirs)]
        fields += [stays._field(owners.among[0])] if owners.among else []
        names = [quoted_name(own.name) for own in fields if own and pa.types.is_integer(own.type)]
        if len(names) < len(fields) or not all(map(str.isdecimal, listed)):
            return None
        where, values = session.among(names[2], list(map(int, listed))) if listed else ("1 = 1", ())
        return f"{names[0]} IN (SELECT {names[1]} FROM {stays.source} WHERE {where})", values

    def _of_codes(self, session: Session, codes: Codes) -> tuple[int, int, tuple[str, Any] | None]:
        """How many rows there are, how many have a needed code, and the condition for those."""
        field = self._field(codes.column)
        column = session.exactly(field)
        counts = session.rows(f"SELECT {column}, COUNT(*) FROM {self.source} GROUP BY {column}")
        total, named = (
            sum(n for _, n in counts),
            [(cell, n) for cell, n in counts if cell is not None],
        )
        text = pl.Series([str(cell).strip() for cell, _ in named], dtype=pl.String)
        kept = [
            own
            for own, is_needed in zip(named, codes.are_needed(as_text(text)), strict=True)
            if is_needed
        ]
        if len(kept) > MOST_BOUND or not all(type(cell) in (int, str) for cell, _ in kept):
            return total, total, None
        sql, values = session.among(column, [cell for cell, _ in kept]) if kept else ("1 = 0", ())
        unwanted = sum(n for _, n in named) - sum(n for _, n in kept)
        return total, total - unwanted, (f"({sql} OR {column} IS NULL)", values)


def _gathered(batches: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """A driver's batches may be tiny."""
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        if (count := count + batch.height) >= rows:
            yield _joined(held)
            held, count = [], 0
    if count:
        yield _joined(held)


def _joined(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """In SQLite a column's type may change from batch to batch. Only text holds both exactly."""
    mixed = [n for n in parts[0].columns if len({part[n].dtype for part in parts} - {pl.Null}) > 1]
    return pl.concat(
        (part.with_columns(as_text(part[n]) for n in mixed) for part in parts),
        how="vertical_relaxed",
    )

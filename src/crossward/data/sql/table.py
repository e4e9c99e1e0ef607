"""One table or query of a database, from which only the needed columns and rows are fetched."""

import dataclasses
import itertools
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
from crossward.data.sql.sessions import Session, is_decimal, quoted_name
from crossward.errors import InputError

if TYPE_CHECKING:
    from crossward.data.sql.warehouse import Warehouse

BATCH_ROWS, STRAYS, MOST_CODES = 100_000, 100, 2000


class OfStays(NamedTuple):
    """Rows are needed if their `column` is in one of the columns `theirs` of the `stays`.

    With `among`, only those stays count which have one of these numbers in that column.
    """

    column: str
    stays: "SqlTable"
    theirs: Sequence[str]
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
    is_query: bool = False
    # What `whole` gave.
    kept: list[pl.DataFrame] = dataclasses.field(default_factory=list, compare=False)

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
            found = next(self._some(session, self._select(session, self.fields), (), rows), None)
        return self._empty(self.fields) if found is None else tidied(found)

    def _some(self, session: Session, sql: str, values: Any, rows: int) -> Iterator[pl.DataFrame]:
        for batch in self._fetched(session, session.limited(sql, rows), values, rows):
            yield batch.head(rows)
            return

    def whole(self, columns: Collection[str] | None = None) -> pl.DataFrame:
        if not (parts := list(self.batches(columns))):
            raise InputError(f"{self} has no rows.")
        self.kept.append(_joined(parts))
        return self.kept[-1]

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
            select = self._select(session, names or self.fields)
            found = [self._fetched(session, select + where, values)]
            if owners and conditions[0]:
                # The checks of ids need the rows that have none, and some of those that match nobody.
                blank = f"{quoted_name(str(find_column(self.fields, owners.column)))} IS NULL"
                rest = "".join(f" AND {sql}" for sql, _ in used[1:])
                found.append(
                    self._some(
                        session,
                        f"{select} WHERE {blank}{rest}",
                        values[len(used[0][1]) :],
                        BATCH_ROWS,
                    )
                )
                found.append(
                    self._some(session, f"{select} WHERE NOT ({used[0][0]}){rest}", values, STRAYS)
                )
            for batch in itertools.chain(*found):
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
        decimals = [name for name, own in self.fields.items() if is_decimal(own)]
        for batch in _gathered(session.batches(sql, values), rows):
            if (
                zoned := batch.select(pl.selectors.datetime(time_zone="*"))
            ).width and zone in available_timezones():
                batch = batch.with_columns(zoned.select(pl.all().dt.convert_time_zone(zone)))
            # A whole number is the same id or code, whatever its column's scale.
            batch = batch.with_columns(
                pl.col([n for n in decimals if n in batch.columns])
                .cast(pl.String)
                .str.replace(r"\.0+$", "")
            )
            yield batch.cast(
                {name: pl.Duration("us") for name in intervals if name in batch.columns}
            )

    def _of_owners(self, session: Session, owners: OfStays) -> tuple[str, Any] | None:
        """Only for whole numbers. Ids in text are all fetched, so that a damaged one is found."""

        def whole(table: SqlTable, name: str) -> str | None:
            field = table._field(name)
            return quoted_name(field.name) if field and pa.types.is_integer(field.type) else None

        stays, (kind, listed) = owners.stays, owners.among or ("", ())
        ours, theirs = whole(self, owners.column), [whole(stays, name) for name in owners.theirs]
        if not (ours and theirs[0]) or (
            listed and not (whole(stays, kind) and all(map(str.isdecimal, listed)))
        ):
            return None
        if stays.is_query:  # run again, one that samples would give other patients
            ids = {
                own
                for table in stays.kept
                for name in filter(None, theirs)
                for own in table[name[1:-1]].drop_nulls()
            }
            return session.among(ours, sorted(ids)) if 0 < len(ids) <= session.most_bound else None
        where, values = (
            session.among(str(whole(stays, kind)), list(map(int, listed)))
            if listed
            else ("1 = 1", ())
        )
        selects = [
            f"SELECT {name} FROM {stays.source} WHERE {name} IS NOT NULL AND {where}"
            for name in theirs
            if name
        ]
        return f"{ours} IN ({' UNION ALL '.join(selects)})", [*values] * len(selects)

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
        text = text.str.replace(r"\.0+$", "") if is_decimal(field) else text
        kept = [
            own
            for own, is_needed in zip(named, codes.are_needed(as_text(text)), strict=True)
            if is_needed
        ]
        if len(kept) > MOST_CODES or not all(type(cell) in (int, str) for cell, _ in kept):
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

"""A read-only session with each kind of database. Rows come in batches, with their exact values."""

import itertools
import json
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from crossward.errors import InputError
from crossward.extensions import optional

FETCH_ROWS, FETCH_BYTES = 20_000, 2**23
LONGEST_TEXT = 2**16  # that ODBC makes room for. A longer cell is an error, and is never cut.
LOGIN_SECONDS = 30
Values = Sequence[Any]


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_decimal(field: pa.Field) -> bool:
    return pa.types.is_decimal(field.type) or b"numeric" in (field.metadata or {}).values()


class Session(ABC):
    """`errors` are its driver's. `zone` is that in which the database would show a time."""

    errors: tuple[type[BaseException], ...]
    zone, most_bound = "UTC", 10**9
    listing = "SELECT TABLE_SCHEMA, TABLE_NAME FROM INFORMATION_SCHEMA.TABLES"

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        # A driver may hold the whole result of a query with parameters. So lists are bound first, to these.
        self.lists = (f"list{number}" for number in itertools.count())

    def close(self) -> None:
        self.connection.close()

    @abstractmethod
    def batches(self, sql: str, values: Values = ()) -> Iterator[pl.DataFrame]: ...

    @abstractmethod
    def fields(self, source: str) -> list[pa.Field]: ...

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return [row for batch in self.batches(sql) for row in batch.rows()]

    def exactly(self, field: pa.Field) -> str:
        """The SQL for a column, in a type that loses nothing on its way here."""
        return quoted_name(field.name)

    def among(self, column: str, values: Values) -> tuple[str, Values]:
        """A condition, and what to bind to it."""
        return f"{column} IN ({', '.join('?' * len(values))})", values

    def limited(self, sql: str, rows: int) -> str:
        return f"{sql} LIMIT {rows}"


class ArrowSession(Session):
    @abstractmethod
    def arrow(self, sql: str, values: Values = ()) -> Any:
        """Batches of Arrow, with their `schema`."""

    def batches(self, sql: str, values: Values = ()) -> Iterator[pl.DataFrame]:
        return (pl.DataFrame(batch) for batch in self.arrow(sql, values))

    def fields(self, source: str) -> list[pa.Field]:
        found = self.arrow(f"SELECT * FROM {source} WHERE 1 = 0")
        list(found)
        return list(found.schema)


def _exactly(field: pa.Field) -> str:
    """In PostgreSQL's SQL, which DuckDB shares. An infinite date is a blank."""
    name, kind = quoted_name(field.name), field.type
    if pa.types.is_interval(kind):
        return f"CAST(EXTRACT(EPOCH FROM {name}) * 1000000 AS bigint)"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return f"CASE WHEN isfinite({name}) THEN {name} END"
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return name if is_plain else f"CAST({name} AS text)"


class DuckDB(ArrowSession):
    # No extension is fetched or loaded, so a query reaches no network. The cache is kept small.
    options = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": "512MB",
    }

    def __init__(self, path: Path) -> None:
        duckdb = optional("duckdb", "sql")
        self.errors = (duckdb.Error, OSError, pa.ArrowException)
        try:
            super().__init__(duckdb.connect(path, read_only=True, config=self.options))
        except duckdb.Error as error:
            raise InputError(
                f"{path} cannot be opened ({str(error).splitlines()[0]}). Close any program that uses it."
            ) from None
        self.zone = self.rows("SELECT current_setting('TimeZone')")[0][0]

    def arrow(self, sql: str, values: Values = ()) -> Any:
        if len(self.connection.extract_statements(sql)) != 1:
            raise InputError("A `query` must be one SELECT statement.")
        return self.connection.sql(sql).to_arrow_reader(FETCH_ROWS)

    def among(self, column: str, values: Values) -> tuple[str, Values]:
        self.connection.execute(f"SET VARIABLE {(name := next(self.lists))} = ?", [values])
        return f"{column} IN (SELECT unnest(getvariable('{name}')))", ()

    def exactly(self, field: pa.Field) -> str:
        return _exactly(field)


class PostgreSQL(ArrowSession):
    # INFORMATION_SCHEMA would hide materialised views, and tables that we may not read.
    listing = (
        "SELECT nspname::text, relname::text FROM pg_class JOIN pg_namespace s ON s.oid = relnamespace "
        "WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT relispartition"
    )

    def __init__(self, url: str) -> None:
        driver = optional("adbc_driver_postgresql.dbapi", "sql")
        self.errors = (driver.Error, OSError, pa.ArrowException)
        url = re.sub(r"^(\w+)\+\w+", r"\1", url)  # SQLAlchemy names a driver there
        if "connect_timeout" not in url:
            url += f"{'&' if '?' in url else '?'}connect_timeout={LOGIN_SECONDS}"
        try:
            super().__init__(driver.connect(url, autocommit=True))
        except driver.Error as error:
            raise ConnectionError(str(error)) from None
        self.cursor = self.connection.cursor()
        self.cursor.adbc_statement.set_options(
            **{"adbc.postgresql.batch_size_hint_bytes": FETCH_BYTES}
        )
        self.cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        self.zone = self.rows("SELECT current_setting('TimeZone')")[0][0]

    def close(self) -> None:
        self.cursor.close()
        super().close()

    def arrow(self, sql: str, values: Values = ()) -> Any:
        return self.cursor.execute(sql).fetch_record_batch()

    def exactly(self, field: pa.Field) -> str:
        if (field.metadata or {}).get(b"POSTGRESQL:type") == b"money":  # which would come in cents
            return f"{quoted_name(field.name)}::numeric::text"
        return _exactly(field)

    def among(self, column: str, values: Values) -> tuple[str, Values]:
        name, kind = (
            f"crossward.{next(self.lists)}",
            "bigint" if isinstance(values[0], int) else "text",
        )
        with self.connection.cursor() as cursor:
            cursor.execute("SELECT set_config($1, $2, true)", (name, json.dumps(values))).fetchall()
        listed = f"SELECT json_array_elements_text(current_setting('{name}')::json)::{kind}"
        return f"{column} = ANY(ARRAY({listed}))", ()


class ODBC(ArrowSession):
    """For SQL Server, which has no read-only session. Nothing is ever committed."""

    most_bound = 100  # it takes 2,100 parameters, and codes need the rest
    # Other servers' drivers drop time zones and digits.
    greeting = "SELECT CAST(SERVERPROPERTY('ProductVersion') AS varchar(128))"

    def __init__(self, text: str) -> None:
        try:
            driver = optional("arrow_odbc", "sql")
        except OSError:
            raise InputError(
                "ODBC needs a driver manager. Install unixODBC, and the server's driver."
            ) from None
        self.errors = (driver.Error, OSError, pa.ArrowException)
        try:
            super().__init__(
                driver.connect(text, login_timeout_sec=LOGIN_SECONDS, autocommit=False)
            )
        except driver.Error as error:
            raise ConnectionError(str(error)) from None
        try:
            self.rows(self.greeting)
        except driver.Error:
            self.close()
            raise InputError(
                "Only SQL Server is read through ODBC. For PostgreSQL, give a URL that begins with postgresql://."
            ) from None

    def close(self) -> None:
        self.connection.rollback()

    def arrow(self, sql: str, values: Values = ()) -> Any:
        return self.connection.read_arrow_batches(
            sql,
            FETCH_ROWS,
            list(map(str, values)),
            max_bytes_per_batch=8 * FETCH_BYTES,
            max_text_size=LONGEST_TEXT,
            max_binary_size=LONGEST_TEXT,
            map_schema=_in_microseconds,
            fetch_concurrently=False,
        )

    def limited(self, sql: str, rows: int) -> str:
        return sql  # servers spell it differently, and a reader can simply stop


def _in_microseconds(schema: pa.Schema) -> pa.Schema:
    """Nanoseconds cannot hold 9999-12-31."""
    return pa.schema(
        f.with_type(pa.timestamp("us")) if f.type == pa.timestamp("ns") else f for f in schema
    )


class SQLite(Session):
    """With Python's own driver, since ADBC rounds the numbers in a column that mixes types."""

    errors = (sqlite3.Error,)
    listing = (
        "SELECT 'main', name FROM sqlite_master "
        "WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    )

    def __init__(self, path: Path) -> None:
        super().__init__(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
        )
        self.connection.execute("BEGIN")

    def batches(self, sql: str, values: Values = ()) -> Iterator[pl.DataFrame]:
        cursor = self.connection.execute(sql, values)
        while rows := cursor.fetchmany(FETCH_ROWS):
            columns = zip(cursor.description, zip(*rows, strict=True), strict=True)
            yield pl.DataFrame([_series(name, cells) for (name, *_), cells in columns])

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def fields(self, source: str) -> list[pa.Field]:
        found = self.connection.execute(f"SELECT * FROM {source} WHERE 1 = 0")
        return [pa.field(name, pa.null()) for name, *_ in found.description]


def _series(name: str, cells: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or bytes in kinds:
        cells = [c.hex() if isinstance(c, bytes) else c if c is None else str(c) for c in cells]
    return pl.Series(name, cells)


def file_session(path: Path) -> type[DuckDB | SQLite] | None:
    """By how the file begins."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(16)
    return SQLite if head == b"SQLite format 3\0" else DuckDB if head[8:12] == b"DUCK" else None

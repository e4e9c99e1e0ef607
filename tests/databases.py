"""Real databases for the tests: PostgreSQL on loopback, reached in two ways, and DuckDB and SQLite files."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import adbc_driver_postgresql.dbapi as postgresql
import duckdb
import polars as pl

from helpers import free_port

PASSWORD, VARIABLE = "swordfish-7", "TEST_WAREHOUSE_URL"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@contextmanager
def running_postgresql():
    """Gives its port. PostgreSQL refuses to run as root."""
    folder, port = Path(tempfile.mkdtemp()), free_port()
    user = "postgres" if os.geteuid() == 0 else None
    (folder / "password").write_text(PASSWORD)
    if user:
        shutil.chown(folder, user)

    def run(program, *words):
        subprocess.run(
            [PROGRAMS / program, "-D", "data", *words],
            cwd=folder,
            user=user,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    run(
        "initdb", "-U", "analyst", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "-N"
    )
    run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F")
    try:
        yield port
    finally:
        run("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(folder)


def url_at(port):
    return f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/postgres"


def odbc_at(port):
    return (
        f"Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={port};Database=postgres;Uid=analyst;"
        f"Pwd={PASSWORD};BoolsAsChar=0"
    )


class Database:
    """`data` has the keys of a study that point to it."""

    def __init__(self, kind, folder, port=None):
        self.kind, self.port, self.path, self.schema = (
            kind,
            port,
            folder / f"hospital.{kind}",
            f"s{uuid.uuid4().hex}",
        )
        self.data = {"path": str(self.path)}
        if port:
            self.run(f"CREATE SCHEMA {self.schema}")
            self.data = {"database": {"url_from": VARIABLE, "schema": self.schema}}

    def _connect(self):
        if not self.port:
            return closing(
                duckdb.connect(self.path)
                if self.kind == "duckdb"
                else sqlite3.connect(self.path, isolation_level=None)
            )
        return postgresql.connect(
            f"{url_at(self.port)}?options=-csearch_path%3D{self.schema}", autocommit=True
        )

    def run(self, *statements):
        with self._connect() as connection, closing(connection.cursor()) as cursor:
            for sql in statements:
                cursor.execute(sql)

    def load(self, tables):
        with self._connect() as connection, closing(connection.cursor()) as cursor:
            for name, table in tables.items():
                if self.port:
                    cursor.adbc_ingest(name, table.to_arrow(), db_schema_name=self.schema)
                elif self.kind == "duckdb":
                    cursor.from_arrow(table.to_arrow()).create(f'"{name}"')
                else:
                    table = table.with_columns(pl.selectors.temporal().cast(pl.String))
                    names = ", ".join('"' + own.replace('"', '""') + '"' for own in table.columns)
                    cursor.execute("BEGIN").execute(f'CREATE TABLE "{name}" ({names})')
                    cursor.executemany(
                        f'INSERT INTO "{name}" VALUES ({", ".join("?" * table.width)})',
                        table.iter_rows(),
                    )
                    cursor.execute("COMMIT")
        return self


def typed_tables(folder):
    """A folder's CSV files, with the types that a database would have."""
    tables = {
        file.name.split(".")[0]: pl.read_csv(file, try_parse_dates=True, infer_schema_length=None)
        for file in sorted(folder.rglob("*.csv*"))
    }
    return {name: table for name, table in tables.items() if table.height}

"""A database and its tables. A server's URL comes from the environment, and appears in no message."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from urllib.parse import unquote

from crossward.data.settings import ONLY_FOR, DataSettings, Source
from crossward.data.sql.sessions import ODBC, PostgreSQL, Session, file_session, quoted_name
from crossward.data.sql.table import SqlTable
from crossward.errors import InputError, quoted, suggest

USUAL_SCHEMAS = ("public", "main", "dbo")
SYSTEM_SCHEMAS = r"(?i)pg_.*|information_schema|sys"
# A driver's own words would show the host and the user.
LOGIN_FAULTS = {
    r"password|authentic|login failed|role .* does not exist|pg_hba": "The server refused the login",
    r"database .* does not exist|cannot open database": "The server has no such database",
    r"IM00\d|can't open lib|driver.* not found": "That ODBC driver or data source is not installed",
    r"ssl|tls|certificate": "No secure connection could be agreed",
    "": "The server did not answer, or the URL is not well formed",
}


class Warehouse:
    def __init__(self, data: DataSettings) -> None:
        self.data, self.name = data, data.place
        self.variable = data.database and data.database.url_from

    @classmethod
    def of(cls, data: DataSettings) -> "Warehouse | None":
        if (data.database and data.database.url_from) or file_session(data.path):
            if data.format not in ONLY_FOR["database"]:
                raise InputError(
                    f"{data.path} is a database, which the format {data.format} cannot be in."
                )
            return cls(data)
        if data.queries:
            raise InputError("A `query` needs a database. Name one in data.path or data.database.")
        if data.database:
            raise InputError(
                f"data.database needs `url_from`, since {data.path} is no DuckDB or SQLite file."
            )
        return None

    @contextmanager
    def session(self, reading: str) -> Iterator[Session]:
        """Each table is read in a session of its own. Any fault on the way is an error."""
        session = self._open()
        try:
            yield session
        except session.errors as error:
            cause = self._without_secrets(" ".join(str(error).split())[:400])
            raise InputError(f"{reading} could not be read: {cause}") from None
        finally:
            with suppress(*session.errors):
                session.close()

    def _open(self) -> Session:
        if not self.variable:
            kind = file_session(self.data.path)
            assert kind
            return kind(self.data.path)
        if not (url := os.environ.get(self.variable, "").strip()):
            raise InputError(
                f"The environment variable {self.variable} is not set. Put the database's URL in it."
            )
        try:
            if re.match(r"postgres(ql)?(\+\w+)?://", url):
                return PostgreSQL(url)
            if re.search(r"(?i)(^|;)\s*(driver|dsn)\s*=", url):
                return ODBC(url)
        except ConnectionError as error:
            cause = next(
                said for sign, said in LOGIN_FAULTS.items() if re.search(sign, str(error), re.I)
            )
            raise InputError(f"{cause}. Check the URL in {self.variable}.") from None
        raise InputError(
            f"{self.variable} must hold a URL that begins with postgresql://, or for SQL Server an ODBC "
            "connection string with Driver= or DSN=. For a DuckDB or SQLite file, use data.path."
        )

    def _without_secrets(self, text: str) -> str:
        url = os.environ.get(self.variable or "", "")
        parts = re.split(r"[:/@?&=;,{}]", re.sub(r"^\w+(\+\w+)?://|(?<![^;?&])[\w ]+=", ":", url))
        for part in sorted({*parts, *map(unquote, parts)} - {""}, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "…", text)
        return text

    @cached_property
    def _listed(self) -> list[tuple[str, str]]:
        with self.session(self.name) as session:
            return sorted(
                own
                for own in session.rows(session.listing)
                if not re.fullmatch(SYSTEM_SCHEMAS, own[0])
            )

    @cached_property
    def tables(self) -> dict[str, list[SqlTable]]:
        """Those of the study's schemas, by name in lower case."""
        schemas = list(dict.fromkeys(schema for schema, _ in self._listed))
        asked = self.data.database.schemas if self.data.database else ()
        for name in asked:
            if name.lower() not in map(str.lower, schemas):
                raise InputError(
                    f"{self.name} has no schema {name!r} with a table. {suggest(name, schemas)}"
                )
        chosen = [
            name.lower() for name in asked or (schemas if len(schemas) == 1 else USUAL_SCHEMAS)
        ]
        found: dict[str, list[SqlTable]] = {}
        for schema, name in self._listed:
            if schema.lower() in chosen:
                found.setdefault(name.lower(), []).append(self._table(schema, name))
        return found

    @property
    def hint(self) -> str:
        """For a message about a table that is not there."""
        schemas = dict.fromkeys(schema for schema, _ in self._listed)
        return f" Its schemas are {quoted(schemas)}: choose in data.database.schema." * (
            len(schemas) > 1
        )

    def _table(self, schema: str, name: str) -> SqlTable:
        return SqlTable(self, name, f"{quoted_name(schema)}.{quoted_name(name)}")

    def find(self, source: Source, what: str) -> SqlTable:
        """A table by its name, which may begin with its schema, or a query that messages call `what`."""
        if source.query:
            query = re.sub(r";\s*(--[^'\n]*\s*)*$", "", source.query)
            # The line break ends any comment.
            return SqlTable(self, what, f"({query}\n) AS given", is_query=True)
        found = self.tables.get(name := source.file.lower()) or [
            self._table(*own) for own in self._listed if ".".join(own).lower() == name
        ]
        found = [own for own in found if own.name == source.file] or found
        if len(found) != 1:
            cause = "several tables called" if found else "no table"
            advice = "" if found else f" {suggest(name, self.tables)}"
            raise InputError(f"{self.name} has {cause} {source.file!r}.{advice}{self.hint}")
        return found[0]

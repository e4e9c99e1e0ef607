"""The log for `monitor`: each stay's latest record, in a SQLite file that only its owner can read."""

import sqlite3
import uuid
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from crossward.cohort.settings import Every
from crossward.cohort.timeline import HOUR
from crossward.data.parsing.times import ORIGIN
from crossward.data.service_log import APPLICATION_ID, is_service_log
from crossward.data.sql.sessions import quoted_name
from crossward.errors import InputError
from crossward.model.live.cells import as_cell
from crossward.model.live.clock import BLANK, MICROSECOND
from crossward.model.live.reader import OWN_KEYS, Stay
from crossward.model.live.scorer import Scorer
from crossward.model.live.shapes import Record
from crossward.outputs import private_file

# Times are hours from the stay's start. A value has no type, so that it stays as it was sent.
TABLES = {
    "events": "subject_id TEXT, stay_id TEXT, time REAL, code TEXT, value, unit TEXT",
    "recordings": "subject_id TEXT, stay_id TEXT, time REAL, modality TEXT, text TEXT",
}


class ServiceLog:
    def __init__(self, path: Path, scorer: Scorer) -> None:
        if path.is_symlink() or (path.exists() and not is_service_log(path)):
            raise InputError(
                f"{path} is not a log of crossward's, so it will not be changed. Choose another --log."
            )
        private_file(path).chmod(0o600)
        self.scorer, vocabulary = scorer, scorer.model.vocabulary
        self.tables = ["events"] * vocabulary.has_events + ["recordings"] * bool(
            vocabulary.modalities
        )
        self.names = ["site", *(name for name in scorer.reader.fields if name not in OWN_KEYS)]
        try:
            self.connection = sqlite3.connect(path, check_same_thread=False)
            self._prepare()
        except sqlite3.Error as error:
            raise InputError(
                f"{path} cannot be used as the log ({error}). Choose another --log."
            ) from None

    def _prepare(self) -> None:
        run = self.connection.execute
        run(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
        run("PRAGMA journal_mode = WAL")  # so that `monitor` can read it meanwhile
        run("PRAGMA synchronous = NORMAL")
        run(
            'CREATE TABLE IF NOT EXISTS stays (subject_id TEXT, stay_id TEXT, start TEXT, "end" REAL, '
            "PRIMARY KEY (subject_id, stay_id))"
        )
        for name in self.tables:
            run(f"CREATE TABLE IF NOT EXISTS {name} ({TABLES[name]})")
            run(f"CREATE INDEX IF NOT EXISTS {name}_by_stay ON {name} (subject_id, stay_id)")
        self.columns = {row[1] for row in run("PRAGMA table_info(stays)")}
        self._add_columns(self.names)

    def _add_columns(self, names: list[str]) -> None:
        for name in sorted({*names} - self.columns):
            self.connection.execute(f"ALTER TABLE stays ADD COLUMN {quoted_name(name)} TEXT")
            self.columns.add(name)

    def add(self, record: Record, stay: Stay) -> None:
        """A stay's earlier events are kept, since a client may send only the latest."""
        moment, status = self.scorer.when(stay)
        if status == "too_early" or self.scorer.is_overlong(stay):
            return
        clock, texts = stay.clock, stay.texts
        subject = texts.get("subject_id") or texts.get("stay_id") or uuid.uuid4().hex
        ids = subject, texts.get("stay_id") or str(clock.show(clock.start))

        def hours(*given: Any) -> float | None:
            return since_start(max(map(clock.microseconds, given)))

        def since_start(time: int) -> float | None:
            return None if time == BLANK else (time - clock.start) / HOUR

        # A stay with numbers for times is taken to have reached its prediction time just now.
        start = (
            ORIGIN + clock.start * MICROSECOND
            if clock.dated
            else datetime.now() - max(moment, 0) * MICROSECOND
        )
        repeats = isinstance(self.scorer.model.timing.predict_at, Every)
        units = [
            name for name in texts.keys() & self.scorer.keys if name not in (*self.names, *OWN_KEYS)
        ]
        own = {name: texts.get(name) for name in (*self.names, *units)}
        row: dict[str, Any] = {
            "end": since_start(moment if repeats and stay.end == BLANK else stay.end)
        } | own
        events = [
            (
                hours(event["time"], event.get("result_time")),
                event["code"],
                _kept(event.get("value")),
                event.get("unit"),
            )
            for event in record.get("events", [])
        ]
        notes = [
            (hours(note.get("time")), note.get("modality"), note.get("text"))
            for note in record.get("recordings", [])
        ]
        self._add_columns(units)
        with self.connection:
            self._put_stay(ids, start, row)
            self._put_rows("events", ids, events)
            self._put_rows("recordings", ids, notes)

    def _put_stay(self, ids: tuple[str, str], start: datetime, row: dict[str, Any]) -> None:
        names = list(map(quoted_name, row))
        self.connection.execute(
            f"INSERT INTO stays (subject_id, stay_id, start, {', '.join(names)}) "
            f"VALUES (?, ?, ?{', ?' * len(row)}) "
            f"ON CONFLICT DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in names)}",
            (*ids, start.isoformat(timespec="microseconds"), *row.values()),
        )

    def _put_rows(self, table: str, ids: tuple[str, str], rows: Sequence[tuple[Any, ...]]) -> None:
        if rows and table in self.tables:
            times = [row[0] for row in rows if row[0] is not None]
            earliest = min(times, default=None)
            since = "subject_id = ? AND stay_id = ? AND (time >= ? OR time IS NULL)"
            self.connection.execute(f"DELETE FROM {table} WHERE {since}", (*ids, earliest))
            if times:
                # A record may hold an earlier stay's events too, which must not count twice.
                own = "(SELECT 24 * julianday(start) FROM stays WHERE subject_id = ?1 AND stay_id = {})"
                hours = f"time + {own.format(f'{table}.stay_id')} - {own.format('?2')}"
                self.connection.execute(
                    f"DELETE FROM {table} WHERE subject_id = ?1 AND {hours} BETWEEN ?3 AND ?4",
                    (*ids, min(times) - 1e-6, max(times) + 1e-6),
                )
            insert = f"INSERT INTO {table} VALUES (?, ?{', ?' * len(rows[0])})"
            self.connection.executemany(insert, (ids + row for row in rows))

    def close(self) -> None:
        self.connection.close()


def _kept(value: Any) -> Any:
    return value if type(value) is float else as_cell(value)

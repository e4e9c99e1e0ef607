"""The times of one record, in microseconds. They mean what they would in a file."""

import numbers
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl

from crossward.data.parsing.times import END_OF_DAY, ORIGIN, YEAR, Role, is_placeholder
from crossward.errors import RecordError
from crossward.settings import LONGEST_DURATION, UNITS, format_duration, parse_duration

MICROSECOND, MIDNIGHT = timedelta(microseconds=1), time()
BLANK = int(np.iinfo(np.int64).min)  # NumPy's NaT
# Outside these, a date is a database's way to write none.
EARLIEST, LATEST = (
    (datetime(*day) - ORIGIN) // MICROSECOND for day in ((1900, 1, 2), (2500, 1, 1))
)


class RecordClock:
    def __init__(self, start: Any, unit: str | None, *, midnight_is_unknown: bool) -> None:
        self.unit, self.midnight_is_unknown = unit, midnight_is_unknown
        self.dated, self.start = isinstance(start, str | date), 0
        self.zoned: bool | None = None
        if self.dated:
            self.start = self.read(start, "stay.start", "start")
        if self.start == BLANK or (start is not None and not self.dated and start != 0):
            raise RecordError(
                "stay.start",
                "It must be a time such as 2024-03-14T08:00. With numbers for times, leave it out.",
            )

    def read(self, given: Any, field: str, role: Role = "fact") -> int:
        try:
            return self.microseconds(given, role)
        except ValueError as error:
            raise RecordError(field, str(error)) from None

    def microseconds(self, given: Any, role: Role = "fact") -> int:
        if given is None or given == "" or given != given:  # NaN and NaT
            return BLANK
        if isinstance(given, str):
            return self._written(given.strip(), role)
        if isinstance(given, date):
            return self._written(given.isoformat(), role)
        if isinstance(given, timedelta):
            unit, given = timedelta(seconds=1), given.total_seconds()
        elif isinstance(given, bool) or not isinstance(given, float | numbers.Real):
            raise ValueError("It must be a time such as 2024-03-14T09:30, or a number.")
        elif self.unit is None:
            raise ValueError("It is a number, so the record needs a `time_unit`, such as hours.")
        else:
            unit = UNITS[self.unit]
        if abs(given) > LONGEST_DURATION / unit:
            raise ValueError("It is over 150 years from the stay's start.")
        return self.start + round(given * (unit / MICROSECOND))

    def _written(self, text: str, role: Role) -> int:
        try:
            if text[4:5] != "-" or text[10:11] not in "T ":
                raise ValueError
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(
                f"{text[:40]!r} is not a time. Write it as 2024-03-14T09:30{'+01:00' * bool(self.zoned)}."
            ) from None
        if not self.dated:
            raise ValueError("It is a date, but there is no `stay.start` to count from.")
        if (offset := moment.utcoffset()) is not None:
            moment = moment.replace(tzinfo=None)
        if self.zoned != (offset is not None):
            if self.zoned is not None:
                raise ValueError("Either all of a record's times have a UTC offset, or none has.")
            self.zoned = offset is not None
        since = moment - ORIGIN - offset if offset else moment - ORIGIN
        no_hour = self.midnight_is_unknown and role == "fact" and moment.time() == MIDNIGHT
        if role != "start" and (no_hour or len(text) <= len("2024-03-14")):
            since += END_OF_DAY
        if not EARLIEST <= (found := since // MICROSECOND) <= LATEST:
            raise ValueError(f"{text!r} is no real time. For one that is not known, give null.")
        return found

    def end(self, given: Any, field: str) -> int:
        """A placeholder such as 2099-12-31 is a blank."""
        end = self.read(given, field)
        if end == BLANK or not self.dated or abs(end - self.start) < YEAR // MICROSECOND:
            return end
        local, start = (pl.lit(ORIGIN + own * MICROSECOND) for own in (end, self.start))
        return BLANK if pl.select(is_placeholder(local, start, follows_start=True)).item() else end

    def moment(self, given: Any) -> int:
        """As `--as-of` takes it."""
        with suppress(ValueError):
            given = parse_duration(given) if isinstance(given, str) and ":" not in given else given
        return self.read(given, "at", "moment")

    def present(self) -> int:
        """By this machine's clock, which times with no offset are taken to share."""
        now = datetime.now(UTC).replace(tzinfo=None) if self.zoned else datetime.now()
        return (now - ORIGIN) // MICROSECOND if self.dated else BLANK

    def show(self, moment: int) -> str | None:
        if moment == BLANK:
            return None
        if not self.dated:
            return format_duration(moment * MICROSECOND)
        return (ORIGIN + moment * MICROSECOND).isoformat() + "Z" * bool(self.zoned)

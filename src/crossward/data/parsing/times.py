"""Reading times exactly, or asking. A time is never guessed and never silently lost."""

import re
from datetime import date, datetime, timedelta
from typing import Literal

import polars as pl
import pyarrow as pa

from crossward.data.parsing.cells import NO_NUMBER, as_text, read_values
from crossward.data.settings import DataSettings
from crossward.errors import AmbiguousInput, InputError
from crossward.settings import LONGEST_DURATION, UNITS

TIME = pl.Datetime("us")
# Where a stay begins when the data have no dates.
ORIGIN = datetime(1970, 1, 1)
END_OF_DAY = timedelta(days=1, microseconds=-1)
YEAR = timedelta(days=365)
_HOUR_US, _DAY_US = 3_600_000_000, 86_400_000_000

Role = Literal["fact", "start", "moment"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_TIMESTAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>\d{{1,4}}|{_MONTH})[-/., ]+(?<b>\d{{1,2}}|{_MONTH})[-/., ]+(?<c>\d{{1,4}})"
    r"(?:(?:t|,? +)(?<hour>\d{1,2})[:.](?<minute>\d\d)"
    r"(?:[:.](?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"\s*(?<half>[ap]m)?\s*(?<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)
_NO_TIME = (*NO_NUMBER, "0000-00-00", "0000-00-00 00:00:00")


def looks_like_times(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Datetime, pl.Date)
    distinct = cells.drop_nulls().unique().str.to_lowercase()
    return distinct.str.contains(_TIMESTAMP).sum() > (~distinct.is_in(NO_NUMBER)).sum() / 2


class Clock:
    """Reads all the times of one source, and holds them to one convention."""

    def __init__(self, data: DataSettings) -> None:
        self.data = data
        self._zoned: dict[bool, str] = {}  # a column with UTC offsets, and one without

    def read(self, cells: pl.Series, where: str, *, role: Role = "fact") -> pl.Series:
        """Timestamps, or durations where the cells are numbers in `data.time_unit`.

        What has only a date is not known until that day is over, so it is the day's last moment.
        For a stay's `start` it is the first. A `moment` that the user chose may well be 00:00.
        """
        return self.stamps(cells, where, role=role)["time"]

    def stamps(self, cells: pl.Series, where: str, *, role: Role = "fact") -> pl.DataFrame:
        """Each cell's `time`, and the `hour` that is written if it is a whole one."""
        if cells.dtype == pl.String:
            cells = _if_all_plain(cells)
        if cells.dtype == pl.String:
            cells = cells.set(cells.str.to_lowercase().is_in(_NO_TIME).fill_null(False), None)
        if (untimed := self._without_dates(cells, where)) is not None:
            return untimed.to_frame("time").with_columns(hour=pl.lit(None, pl.Int8))
        if cells.dtype in (pl.Datetime, pl.Date):
            return self._placed(_typed(cells), where, role)
        text = as_text(cells).alias("text")
        distinct = text.drop_nulls().unique().sort()
        read = self._placed(_parse(distinct, where, self.data.date_order), where, role)
        read = read.with_columns(distinct)
        return text.to_frame().join(read, on="text", how="left", maintain_order="left").drop("text")

    def local(self, times: pl.Series, cells: pl.Series | None = None) -> pl.Series:
        """The times as a clock on the wall showed them, by `timezone` or else by their `cells`' offsets."""
        if not self.data.timezone:
            if cells is None or True not in self._zoned or not looks_like_times(cells):
                return times
            if cells.dtype == pl.String:
                zone = cells.str.to_lowercase().str.extract_groups(_TIMESTAMP).struct.field("zone")
                offsets = pl.select(_as_offset(pl.lit(zone))).to_series()
            else:
                offsets = _typed(cells)["offset"]
            return times + offsets.fill_null(timedelta(0))
        zoned = times.dt.replace_time_zone("UTC").dt.convert_time_zone(self.data.timezone)
        return zoned.dt.replace_time_zone(None)

    def _without_dates(self, cells: pl.Series, where: str) -> pl.Series | None:
        """The column if it is blank or holds durations."""
        if cells.dtype == pl.Duration:
            return cells.cast(pl.Duration("us"))
        if cells.null_count() == len(cells):
            return pl.repeat(None, len(cells), dtype=TIME, eager=True)
        if cells.dtype.is_temporal() or looks_like_times(cells):
            return None
        numbers = read_values(cells, where, self.data.decimal)
        if numbers["category"].null_count() == len(cells):
            return self._offsets(numbers["value"], where)
        if self.data.time_unit and numbers["value"].count():
            bad = numbers["category"].drop_nulls()[0]
            raise InputError(f"{where} has {bad!r} among its {self.data.time_unit}. Mend it.")
        return None

    def _offsets(self, numbers: pl.Series, where: str) -> pl.Series:
        if self.data.time_unit is None:
            raise AmbiguousInput(
                f"{where} holds numbers, not dates. If they count from the stay's start, set "
                "data.time_unit to minutes, hours, days, weeks, months or years. Otherwise write them "
                "as 2024-03-01 14:30.",
                "time_unit",
            )
        unit = UNITS[self.data.time_unit]
        if len(far := numbers.filter(numbers.abs() > LONGEST_DURATION / unit)):
            raise InputError(
                f"{where} has {far[0]:g} {self.data.time_unit}, over the limit of 150 years. "
                "Check data.time_unit."
            )
        microseconds = numbers * (unit / timedelta(microseconds=1))
        return microseconds.round().cast(pl.Int64).cast(pl.Duration("us"))

    def _placed(self, parts: pl.DataFrame, where: str, role: Role) -> pl.DataFrame:
        local, offset = pl.col("local"), pl.col("offset")
        into_day = local.to_physical() % _DAY_US
        no_hour = self.data.midnight == "unknown" and role != "moment"
        day_only = pl.col("date_only") | ((into_day == 0) & no_hour)
        parts = parts.with_columns(pl.when(~_is_a_default(local)).then(local)).select(
            "offset",
            local=local
            if role == "start"
            else pl.when(day_only).then(local + END_OF_DAY).otherwise(local),
            hour=pl.when(~day_only, into_day % _HOUR_US == 0)
            .then(into_day // _HOUR_US)
            .cast(pl.Int8),
        )
        if parts["offset"].count():
            self._require_one_convention(True, where)
        unzoned = parts.select(pl.when(offset.is_null()).then(local)).to_series()
        return parts.select(
            "hour", time=(local - offset).fill_null(self._from_local(unzoned, where))
        )

    def _from_local(self, local: pl.Series, where: str) -> pl.Series:
        if local.count():
            self._require_one_convention(False, where)
        if not self.data.timezone:
            return local
        # In the hour that autumn repeats, the later reading lets nothing be known too soon.
        placed = local.dt.replace_time_zone(
            self.data.timezone, ambiguous="latest", non_existent="null"
        )
        if len(skipped := local.filter(placed.is_null()).drop_nulls()):
            raise InputError(
                f"{where} has {skipped[0]}, which in {self.data.timezone} is skipped when the clocks "
                "change. Check data.timezone, or write that time with its UTC offset."
            )
        return placed.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    def _require_one_convention(self, zoned: bool, where: str) -> None:
        self._zoned.setdefault(zoned, where)
        if len(self._zoned) > 1 and not self.data.timezone:
            raise AmbiguousInput(
                f"{self._zoned[True]} has times with a UTC offset, and {self._zoned[False]} has "
                "times without. Give the zone of those without in data.timezone, as in "
                "`timezone: Europe/London`.",
                "timezone",
            )


def _is_a_default(local: pl.Expr) -> pl.Expr:
    """What databases and spreadsheets write for no date: 1900-01-01, 1753-01-01, 9999-12-31."""
    zero = local.is_between(datetime(1899, 12, 30), datetime(1900, 1, 2), closed="left")
    return zero | ~local.is_between(datetime(1800, 1, 2), datetime(2500, 1, 1))


def is_placeholder(local: pl.Expr, start: pl.Expr, *, follows_start: bool) -> pl.Expr:
    """A date such as 2099-12-31 or 1970-01-01, which is round and far from the stay."""
    day = local.dt.strftime("%m-%d")
    is_round = day.is_in(["01-01", "12-31"]) | (local.dt.date() == date(2079, 6, 6))
    late = (local > start + 120 * YEAR) | (is_round & (local > start + 20 * YEAR))
    early = (local < start - 120 * YEAR) | (is_round & (local < start - YEAR))
    return (late | (early & follows_start)).fill_null(False)


def is_day_end(time: pl.Expr) -> pl.Expr:
    """Whether a time was read from a date. No clock gives a day's last microsecond."""
    return time.dt.microsecond() == END_OF_DAY.microseconds


def follows_on(start: pl.Expr, end: pl.Expr, gap: timedelta) -> pl.Expr:
    """Whether a stay began within `gap` of an earlier end. Bare dates are compared as days."""
    days_only = is_day_end(end) & ((start - end).dt.total_microseconds() % _DAY_US == 1)
    return start <= pl.when(days_only).then(end - END_OF_DAY).otherwise(end) + gap


def _if_all_plain(cells: pl.Series) -> pl.Series:
    """The quick way, for a column wholly of ISO times with no offset. Any other stays as text."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d\d:[\d:.]+", str(cells.first(ignore_nulls=True))):
        return cells
    if (cells.str.len_bytes() <= len("2024-03-01")).any():  # Arrow would read a date as midnight
        return cells
    try:
        return pl.Series(cells.to_arrow().cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        return cells


def _typed(cells: pl.Series) -> pl.DataFrame:
    """As `_parse` gives it, for a column that holds dates or timestamps."""
    local, offset = cells.cast(TIME), pl.lit(None, pl.Duration("us"))
    if getattr(cells.dtype, "time_zone", None):
        local, utc = cells.dt.replace_time_zone(None).cast(TIME), local
        offset = pl.lit(local - utc)
    return local.to_frame("local").with_columns(offset=offset, date_only=cells.dtype == pl.Date)


def _parse(text: pl.Series, where: str, order: str | None) -> pl.DataFrame:
    """Each text's `local` time, its UTC `offset`, and whether it is `date_only`."""
    tidy = text.str.to_lowercase().str.replace(r"^(\d\d)([a-z]{3})(\d{4}):?", "${1} ${2} ${3} ")
    parts = tidy.str.strip_chars().str.extract_groups(_TIMESTAMP).struct.unnest().with_columns(text)
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains(r"^\d{4}$")
    # 14-MAR-24, as Oracle and Excel write it, has its day first.
    short = parts.filter(~year_first, c.str.len_chars() < 4, ~b.str.contains("^[a-z]"))
    if order is None and short.height:
        raise AmbiguousInput(
            f"{where} has {short['text'][0]!r}, whose year has two digits. Set data.date_order to "
            "dmy, mdy or ymd.",
            "date_order",
        )

    def read(order: str) -> pl.Series:
        ymd = year_first | ((order == "ymd") & (c.str.len_chars() < 4))
        month_first = a.str.contains("^[a-z]") | ((order == "mdy") & ~b.str.contains("^[a-z]"))
        written = pl.when(ymd).then(a).otherwise(c)
        # A year of two digits is the latest that it can be, and no later than next year.
        number, latest = written.cast(pl.Int32, strict=False), date.today().year + 1
        in_full = (latest - (latest - number) % 100).cast(pl.String)
        year = pl.when(written.str.len_chars() <= 2).then(in_full).otherwise(written)
        month = pl.when(~ymd & month_first).then(a).otherwise(b).str.slice(0, 3)
        month = month.replace(_MONTHS, [str(number) for number in range(1, 13)])
        day = pl.when(ymd).then(c).when(month_first).then(b).otherwise(a)
        hour = pl.col("hour").cast(pl.Int32).fill_null(0)
        hour = (
            pl.when(pl.col("half").is_null() | (hour > 12))
            .then(hour)
            .otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
        )
        rest = [pl.col(name).fill_null("00") for name in ("minute", "second", "fraction")]
        iso = pl.format("{}-{}-{} {}:{}:{}.{}", year, month, day, hour, *rest)
        time = iso.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        return parts.select(pl.when(year.str.len_chars() == 4).then(time)).to_series()

    readings = sorted(map(read, [order] if order else ["dmy", "mdy"]), key=pl.Series.null_count)
    local = readings[0]
    if local.has_nulls():
        raise InputError(
            f"{where} has {text.filter(local.is_null())[0]!r}, which is not a time, or not written "
            "like the others. Write times as 2024-03-01 14:30, or check data.date_order."
        )
    if not readings[-1].has_nulls() and len(swapped := text.filter(local != readings[-1])):
        raise AmbiguousInput(
            f"{where} has dates such as {swapped[0]!r}, whose day and month could be swapped. "
            "Set data.date_order to dmy or mdy.",
            "date_order",
        )
    return parts.select(
        local=local,
        offset=_as_offset(pl.col("zone")),
        date_only=pl.col("hour").is_null(),
    )


def _as_offset(zone: pl.Expr) -> pl.Expr:
    zone = zone.str.replace(r"^[a-z]+$", "+00").str.replace(":", "").str.pad_end(5, "0")
    minutes = 60 * zone.str.slice(1, 2).cast(pl.Int64) + zone.str.slice(3, 2).cast(pl.Int64)
    minutes = pl.when(zone.str.starts_with("-")).then(-minutes).otherwise(minutes)
    return pl.duration(minutes=minutes, time_unit="us")

"""Reading times exactly, or asking. A time is never guessed and never silently lost."""

import re
from datetime import datetime, timedelta

import polars as pl
import pyarrow as pa

from crossward.errors import InputError
from crossward.settings import LONGEST_DURATION
from crossward.sources.cells import NO_NUMBER, as_text, read_values
from crossward.sources.settings import DataSettings

TIME = pl.Datetime("us")
# Where a stay begins when the data have no dates.
ORIGIN = datetime(1970, 1, 1)
END_OF_DAY = timedelta(days=1, microseconds=-1)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_TIMESTAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>\d{{1,4}}|{_MONTH})[-/., ]+(?<b>\d{{1,2}}|{_MONTH})[-/., ]+(?<c>\d{{1,4}})"
    r"(?:(?:t|,? +)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"\s*(?<half>[ap]m)?\s*(?<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?$"
)


def looks_like_times(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Datetime, pl.Date)
    distinct = cells.drop_nulls().unique().str.to_lowercase()
    return distinct.str.contains(_TIMESTAMP).sum() > (~distinct.is_in(NO_NUMBER)).sum() / 2


class Clock:
    """Reads all the times of one source, and holds them to one convention."""

    def __init__(self, data: DataSettings) -> None:
        self.data = data
        self.starts_have_hours = False
        self._zoned: dict[bool, str] = {}  # a column with UTC offsets, and one without

    def read(self, cells: pl.Series, where: str) -> pl.Series:
        """Timestamps, or durations where the cells are numbers in `data.time_unit`."""
        if cells.dtype == pl.Duration:
            return cells.cast(pl.Duration("us"))
        if cells.dtype == pl.String:
            cells = _if_all_plain(cells)
        if cells.dtype == pl.String:
            cells = cells.set(cells.str.to_lowercase().is_in(NO_NUMBER).fill_null(False), None)
        if cells.null_count() == len(cells):
            return pl.repeat(None, len(cells), dtype=TIME, eager=True)
        if not cells.dtype.is_temporal() and not looks_like_times(cells):
            numbers = read_values(cells, where, self.data.decimal)
            if numbers["category"].null_count() == len(cells):
                return self._offsets(numbers["value"], where)
            if self.data.time_unit and numbers["value"].count():
                bad = numbers["category"].drop_nulls()[0]
                raise InputError(f"{where} has {bad!r} among its {self.data.time_unit}. Mend it.")
        if isinstance(cells.dtype, pl.Datetime):
            if cells.dtype.time_zone is None:
                return self._from_local(cells.cast(TIME), where)
            self._require_one_convention(True, where)
            return cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(TIME)
        text = as_text(cells).alias("text")
        distinct = text.drop_nulls().unique().sort()
        parts = _parse(distinct, where, self.data.date_order)
        if self.starts_have_hours and parts["date_only"].all():
            # What has only a date cannot be taken as known before that day is over.
            parts = parts.with_columns(pl.col("local") + END_OF_DAY)
        read = pl.DataFrame({"text": distinct, "time": self._in_utc(parts, where)})
        return text.to_frame().join(read, on="text", how="left", maintain_order="left")["time"]

    def local(self, times: pl.Series) -> pl.Series:
        """The times as a clock on the wall showed them."""
        if not self.data.timezone:
            return times
        zoned = times.dt.replace_time_zone("UTC").dt.convert_time_zone(self.data.timezone)
        return zoned.dt.replace_time_zone(None)

    def _offsets(self, numbers: pl.Series, where: str) -> pl.Series:
        if self.data.time_unit is None:
            raise InputError(
                f"{where} holds numbers, not dates. If they count from the stay's start, set "
                "data.time_unit to minutes, hours or days. Otherwise write them as 2024-03-01 14:30."
            )
        unit = timedelta(**{self.data.time_unit: 1})
        if len(far := numbers.filter(numbers.abs() > LONGEST_DURATION / unit)):
            raise InputError(
                f"{where} has {far[0]:g} {self.data.time_unit}, over the limit of 150 years. "
                "Check data.time_unit."
            )
        microseconds = numbers * (unit / timedelta(microseconds=1))
        return microseconds.round().cast(pl.Int64).cast(pl.Duration("us"))

    def _in_utc(self, parts: pl.DataFrame, where: str) -> pl.Series:
        local, offset = parts["local"], parts["offset"]
        if offset.count():
            self._require_one_convention(True, where)
        unzoned = self._from_local(
            pl.select(pl.when(offset.is_null()).then(local)).to_series(), where
        )
        return (local - (offset * 60_000_000).cast(pl.Duration("us"))).fill_null(unzoned)

    def _from_local(self, local: pl.Series, where: str) -> pl.Series:
        if local.count():
            self._require_one_convention(False, where)
        if not self.data.timezone:
            return local
        placed = local.dt.replace_time_zone(
            self.data.timezone, ambiguous="null", non_existent="null"
        )
        if len(unsure := local.filter(placed.is_null()).drop_nulls()):
            raise InputError(
                f"{where} has {unsure[0]}, which in {self.data.timezone} is skipped or repeated "
                "when the clocks change. Write that time with its UTC offset."
            )
        return placed.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    def _require_one_convention(self, zoned: bool, where: str) -> None:
        self._zoned.setdefault(zoned, where)
        if len(self._zoned) > 1 and not self.data.timezone:
            raise InputError(
                f"{self._zoned[True]} has times with a UTC offset, and {self._zoned[False]} has "
                "times without. Give the zone of those without in data.timezone, as in "
                "`timezone: Europe/London`."
            )


def _if_all_plain(cells: pl.Series) -> pl.Series:
    """The quick way, for a column wholly of ISO times with no offset. Any other stays as text."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d[ T]\d\d:[\d:.]+", str(cells.first(ignore_nulls=True))):
        return cells
    try:
        return pl.Series(cells.to_arrow().cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        return cells


def _parse(text: pl.Series, where: str, order: str | None) -> pl.DataFrame:
    """Each text's `local` time, its UTC `offset` in minutes, and whether it is `date_only`."""
    tidy = text.str.to_lowercase().str.replace(r"^(\d\d)([a-z]{3})(\d{4}):?", "${1} ${2} ${3} ")
    parts = tidy.str.strip_chars().str.extract_groups(_TIMESTAMP).struct.unnest().with_columns(text)
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains(r"^\d{4}$")
    if order is None and (short := parts.filter(~year_first, c.str.len_chars() < 4)).height:
        raise InputError(
            f"{where} has {short['text'][0]!r}, whose year has two digits. Set data.date_order to "
            "dmy, mdy or ymd."
        )

    def read(order: str) -> pl.Series:
        ymd = year_first | ((order == "ymd") & (c.str.len_chars() < 4))
        month_first = a.str.contains("^[a-z]") | ((order == "mdy") & ~b.str.contains("^[a-z]"))
        year = pl.when(ymd).then(a).otherwise(c).cast(pl.Int32, strict=False)
        year = year + pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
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
        return parts.select(time).to_series()

    readings = sorted(map(read, [order] if order else ["dmy", "mdy"]), key=pl.Series.null_count)
    local = readings[0]
    if local.has_nulls():
        raise InputError(
            f"{where} has {text.filter(local.is_null())[0]!r}, which is not a time, or not written "
            "like the others. Write times as 2024-03-01 14:30, or check data.date_order."
        )
    if not readings[-1].has_nulls() and len(swapped := text.filter(local != readings[-1])):
        raise InputError(
            f"{where} has dates such as {swapped[0]!r}, whose day and month could be swapped. "
            "Set data.date_order to dmy or mdy."
        )
    zone = pl.col("zone").str.replace(r"^[a-z]+$", "+00").str.replace(":", "").str.pad_end(5, "0")
    minutes = 60 * zone.str.slice(1, 2).cast(pl.Int64) + zone.str.slice(3, 2).cast(pl.Int64)
    return parts.select(
        local=local,
        offset=pl.when(zone.str.starts_with("-")).then(-minutes).otherwise(minutes),
        date_only=pl.col("hour").is_null(),
    )

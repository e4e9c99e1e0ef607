"""How an expression sees a column of the stays: as a time, a number, a truth or text."""

import logging
import re
from typing import TYPE_CHECKING

import polars as pl

from crossward.data.parsing.cells import (
    NO_NUMBER,
    NULLS,
    as_text,
    as_truth,
    read_values,
    without_blanks,
)
from crossward.data.parsing.names import header_key
from crossward.data.parsing.times import END_OF_DAY, is_day_end, looks_like_times
from crossward.errors import quoted

if TYPE_CHECKING:
    from crossward.data.columns import Columns

log = logging.getLogger(__name__)

# An expression that asks for the hour or the day sees the hospital's own clock. Any other sees UTC.
READS_THE_CLOCK, TIMES = r"(?i)\b(extract|date_part|strftime)\s*\(", ("time", "clock")
ASKS_FOR_BLANKS = r"(?i)\bis\s+(not\s+)?null|coalesce|ifnull"


def readings_of(
    columns: "Columns", name: str, sql: str, key: str, fixed: str | None
) -> dict[str, pl.Series]:
    """The ways in which a column can be read, the likeliest first. A saved model fixes one."""

    def as_time(times: pl.Series) -> dict[str, pl.Series]:
        if fixed == "time" or not re.search(READS_THE_CLOCK, sql):
            return {"time": times}
        return {
            "clock": columns.clock.local(
                times, columns.cells(name, key) if columns.has(name) else None
            )
        }

    if header_key(name) == "start" and not columns.is_deriving("start"):
        return as_time(columns.start)
    cells, place = columns.cells(name, key), columns.place(name)
    is_outcome = header_key(name) in ("end", "death_time")
    if is_outcome or looks_like_times(cells) or (fixed in TIMES and not cells.count()):
        if not columns.dated and looks_like_times(cells):
            return as_time(columns.clock.read(cells, place, role="start"))
        time = pl.lit(columns.stamps(name, key, follows_start=is_outcome)["time"])
        # Where a start is only a date, the other dates are whole days from it.
        as_day = is_day_end(time) & _is_day(columns, columns.start)
        time = pl.when(as_day).then(time - END_OF_DAY).otherwise(time)
        return as_time(pl.select(time).to_series())
    if cells.dtype == pl.Duration:
        return {"duration": cells}

    read = in_unit(columns, read_values(cells, place, columns.data.decimal), name, key)
    text = _text(columns, cells, read, sql, key)
    truth = as_truth(text)
    number = _past_bounds(read).fill_null(truth.cast(pl.Float64))
    readings = {"text": text, "number": number, "truth": truth}
    if fixed in readings:
        return {fixed: readings[fixed]}
    if truth.count() < text.count():
        del readings["truth"]
    words = _words(read).n_unique()
    has_plain = (read["category"].is_null() & text.is_not_null()).any()
    if "truth" not in readings and words and read["value"].drop_nulls().n_unique() <= words:
        del readings["number"]
    elif has_plain and not columns.is_category(name):
        readings = {"number": readings.pop("number"), **readings}
    return readings


def in_unit(columns: "Columns", read: pl.DataFrame, name: str, key: str) -> pl.DataFrame:
    conversions = columns.conversions.get(key, columns.conversions[""])
    if header_key(name) not in conversions:
        return read
    factor, offset = conversions[header_key(name)]
    return read.with_columns((pl.col("value") * factor + offset).round_sig_figs(10))


def days_to_their_end(columns: "Columns", times: pl.Series) -> pl.Series:
    """For an expression's result: a date that it saw as a whole day is known at the end of it."""
    is_day = _is_day(columns, times) & _is_day(columns, columns.start)
    return (times + END_OF_DAY).zip_with(is_day, times)


def warn_of_lost_text(columns: "Columns", name: str, read: pl.Series, key: str) -> None:
    if read.dtype == pl.Float64:
        lost = as_text(columns.cells(name, key)).filter(read.is_null()).drop_nulls()
        if len(lost := lost.filter(~lost.str.to_lowercase().is_in(NO_NUMBER))):
            log.warning(
                f"{key}: {columns.place(name)} is read as numbers, so {len(lost):,} cells such as "
                f"{quoted(lost.unique().sort(), 3)} are missing. If its values are categories, "
                "list it in data.categorical."
            )


def _is_day(columns: "Columns", times: pl.Series) -> pl.Series:
    wall = columns.clock.local(times)
    return (wall == wall.dt.truncate("1d")).fill_null(False) & columns.dated


def _text(
    columns: "Columns", cells: pl.Series, read: pl.DataFrame, sql: str, key: str
) -> pl.Series:
    """As it is written, so that 428.0 keeps its last digit.

    `NULL` is a blank, unless the expression looks for that very word. `NA` may be a category.
    """
    text = cells if cells.dtype == pl.String else as_text(cells)
    text = text.replace([null for null in NULLS if f"'{null.lower()}'" not in sql.lower()], None)
    if re.search(ASKS_FOR_BLANKS, sql) and not key.startswith("data.") and len(_words(read)):
        for word in text.filter(without_blanks(text).is_null()).drop_nulls().head(1):
            columns.ledger.doubt(
                cells.name,
                f"{key} looks for blanks in {cells.name!r}, where {word!r} counts as a category",
                "If it is a blank, list it in data.missing.",
            )
    return text


def _past_bounds(read: pl.DataFrame) -> pl.Series:
    """`<15` is a hair under 15, so that it meets `egfr < 15`."""
    value = pl.col("value")
    over, under = (pl.col("category").str.contains(f"{s}[^=]").cast(pl.Int8) for s in "><")
    return read.select(value + (over - under).fill_null(0) * value.abs() * 2**-52).to_series()


def _words(read: pl.DataFrame) -> pl.Series:
    return read.filter(pl.col("value").is_null(), ~pl.col("category").is_in(NO_NUMBER))["category"]

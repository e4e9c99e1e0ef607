"""An events table, with its rows tied to subjects and stays."""

import logging
from collections.abc import Iterable

import polars as pl

from crossward.errors import InputError
from crossward.sources.cells import as_ids, as_text, read_values, without_sentinels
from crossward.sources.columns import Columns
from crossward.sources.files import require_columns
from crossward.sources.settings import EVERY, DataSettings
from crossward.sources.times import TIME

log = logging.getLogger(__name__)


def matching(codes: pl.Series, patterns: Iterable[str]) -> list[str]:
    """The codes that the patterns name, in any letter case. A final `*` stands for any ending."""
    distinct = codes.unique().cast(pl.String).to_frame("code")
    lower = pl.col("code").str.to_lowercase()
    tests = [
        lower.str.starts_with(pattern[:-1]) if pattern.endswith("*") else lower == pattern
        for pattern in map(str.lower, patterns)
    ]
    return distinct.filter(pl.any_horizontal(pl.lit(False), *tests))["code"].sort().to_list()


def read_events(
    table: pl.DataFrame, where: str, stays: pl.DataFrame, columns: Columns
) -> pl.DataFrame:
    _require_filled(table, "code", where)
    code = table["code"] if table["code"].dtype == pl.String else as_text(table["code"])
    unit = as_text(table["unit"]) if "unit" in table.columns else pl.lit(None, pl.String)
    details = _values(table, code, where, columns.data).with_columns(
        code=code.cast(pl.Categorical), unit=unit.cast(pl.Categorical)
    )
    return place_in_stays(table, details, where, stays, columns)


def place_in_stays(
    table: pl.DataFrame, details: pl.DataFrame, where: str, stays: pl.DataFrame, columns: Columns
) -> pl.DataFrame:
    """`details`, after each row's subject, stay and time. Rows that belong to nobody are left out."""
    key = "subject_id" if "subject_id" in table.columns else "stay_id"
    require_columns(table.columns, table, where, "subject_id" if key not in table.columns else key)
    _require_filled(table, key, where)
    owners = _owners(table, where, stays)
    times = [
        _times(table[name], f"{where}, column {name!r},", owners, stays, columns)
        for name in ("time", "result_time")
        if name in table.columns
    ]
    # A result counts from when it was known.
    rows = owners.with_columns(time=pl.max_horizontal(pl.lit(None, TIME), *times)).hstack(details)
    timed = pl.col("time").is_not_null()
    if columns.dated and not columns.data.time_unit:
        # A subject's only stay does not own what is dated long before or after it.
        rows = rows.with_columns(stay=pl.when(pl.col("named") | ~timed).then("stay"))
    known = rows.filter(
        pl.col("subject").is_not_null(), timed | pl.col("stay").is_not_null() | ~pl.col("named")
    )
    if known.is_empty() and table.height:
        raise InputError(
            f"No row of {where} belongs to a stay in {columns.where}: its ids look like "
            f"{table[key][0]!r}, and the stays' like {stays[key][0]!r}. "
            "Export both with the same subject_id and stay_id."
        )
    if strays := rows.height - known.height:
        log.warning(f"{strays:,} rows of {where} belong to no stay in {columns.where}; left out.")
    return known.drop("named")


def _require_filled(table: pl.DataFrame, name: str, where: str) -> None:
    if table[name].has_nulls():
        raise InputError(
            f"{where}, column {name!r}, is blank in {table[name].null_count():,} rows. "
            "Fill or remove them."
        )


def _owners(table: pl.DataFrame, where: str, stays: pl.DataFrame) -> pl.DataFrame:
    """Each row's subject, and its stay if it names one or the subject has only one."""
    keys = [name for name in ("subject_id", "stay_id") if name in table.columns]
    ids = pl.DataFrame({name: as_ids(table[name], f"{where}, column {name!r},") for name in keys})
    if keys == ["stay_id"]:
        if stays["stay_id"].is_duplicated().any():
            raise InputError(
                f"{where} needs a subject_id, because subjects share stay ids. Add it."
            )
        ids = ids.join(stays, on="stay_id", how="left", maintain_order="left")
        return ids.select("subject", "stay", named=True)
    subjects = stays.group_by("subject_id").agg(
        pl.col("subject").first(), only=pl.when(pl.len() == 1).then(pl.col("stay").first())
    )
    ids = ids.join(subjects, on="subject_id", how="left", maintain_order="left")
    if "stay_id" not in keys:
        return ids.select("subject", stay="only", named=False)
    ids = ids.join(stays.select(*keys, "stay"), on=keys, how="left", maintain_order="left")
    named = pl.col("stay_id").is_not_null()
    return ids.select("subject", stay=pl.when(named).then("stay").otherwise("only"), named=named)


def _times(
    cells: pl.Series, where: str, owners: pl.DataFrame, stays: pl.DataFrame, columns: Columns
) -> pl.Series:
    times = columns.clock.read(cells, where)
    if times.dtype == TIME:
        if times.count() and not columns.dated:
            raise InputError(
                f"{where} has dates, but {columns.where} has no `start` date to count from. "
                "Name it in data.columns, as in `columns: {start: admitted}`."
            )
        return times
    if (owners["subject"].is_not_null() & owners["stay"].is_null() & ~owners["named"]).any():
        raise InputError(
            f"{where} counts from the stay's start, but some subjects have several stays and "
            "their events have no stay_id. Add that column to both tables."
        )
    return stays["start"].gather(owners["stay"]) + times


def _values(table: pl.DataFrame, code: pl.Series, where: str, data: DataSettings) -> pl.DataFrame:
    blank = pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
    written = table.get_column("value", default=blank)
    cells = without_sentinels(written, data.missing.get(EVERY, ()))
    for name, sentinels in data.missing.items():
        if name != EVERY and (codes := matching(code, [name])):
            cells = without_sentinels(cells, sentinels).zip_with(code.is_in(codes), cells)
    declared = code.is_in(matching(code, data.categorical))
    numbers = pl.select(pl.when(~declared).then(cells)).to_series()
    values = read_values(numbers, f"{where}, column 'value',", data.decimal)
    if declared.any():
        category = as_text(cells).str.to_lowercase().zip_with(declared, values["category"])
        values = values.with_columns(category=category)
    return values.with_columns(pl.col("category").cast(pl.Categorical))

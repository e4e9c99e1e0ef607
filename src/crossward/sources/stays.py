"""The stays table's ids, sites and times, checked."""

import polars as pl

from crossward.errors import InputError
from crossward.sources.cells import as_ids, as_text, read_values
from crossward.sources.columns import Columns
from crossward.sources.names import require_columns
from crossward.sources.times import TIME, looks_like_times


def read_stays(columns: Columns) -> pl.DataFrame:
    found = ["subject_id"] if columns.has("subject_id") else []
    require_columns(found, columns.table, columns.where, "subject_id")
    ids = {
        name: as_ids(columns.cells(name, "data"), columns.place(name))
        for name in ("subject_id", "stay_id")
        if columns.has(name)
    }
    for name, cells in (ids | {"start": columns.start}).items():
        if cells.has_nulls():
            raise InputError(
                f"{columns.place(name)} is blank in {cells.null_count():,} rows, the first being "
                f"row {cells.is_null().arg_true()[0] + 1} under the header. Fill or remove them."
            )
    site = groups(columns, "site", "data") if columns.has("site") else pl.Series()
    stays = pl.DataFrame(ids).with_columns(
        stay=pl.int_range(pl.len(), dtype=pl.UInt32),
        subject=pl.col("subject_id").rank("dense"),
        site=site if site.count() else pl.lit(columns.data.title),
        start=columns.start,
        end=columns.times("end", "data") if columns.has("end") else pl.lit(None, TIME),
    )
    stays = stays.with_columns(order=_order(stays, columns))
    if "stay_id" not in ids:
        numbered = pl.format("{}#{}", "subject_id", "order")
        single = pl.len().over("subject") == 1
        stays = stays.with_columns(stay_id=pl.when(single).then("subject_id").otherwise(numbered))
    identity = "start" if "stay_id" not in ids and columns.dated else "stay_id"
    if (twice := stays.filter(pl.struct("subject", identity).is_duplicated())).height:
        raise InputError(
            f"{columns.where} has {twice.height:,} rows that share their subject and {identity}, "
            f"such as those of subject {twice['subject_id'][0]!r}. Keep one row a stay."
        )
    return stays


def groups(columns: Columns, name: str, key: str) -> pl.Series:
    return one_spelling(columns.cells(name, key))


def one_spelling(cells: pl.Series) -> pl.Series:
    """Cells as names of groups. Spellings that differ only in letter case are one group."""
    text = as_text(cells)
    name = pl.col("text").str.normalize("NFC")
    names = (
        text.unique().to_frame("text").with_columns(name=name.min().over(name.str.to_lowercase()))
    )
    return text.replace_strict(names["text"], names["name"], return_dtype=pl.String)


def _order(stays: pl.DataFrame, columns: Columns) -> pl.Series:
    """By `order_by`, then start, then id. The order of the file's rows plays no part."""
    keys = [stays["start"]]
    if name := columns.data.order_by:
        cells = columns.cells(name, "data.order_by")
        if cells.has_nulls():
            raise InputError(f"data.order_by: {columns.place(name)} has blanks. Fill them.")
        if looks_like_times(cells):
            cells = columns.clock.read(cells, columns.place(name))
        elif not (numbers := read_values(cells, columns.place(name))["value"]).has_nulls():
            cells = numbers
        keys.insert(0, cells)
    if "stay_id" in stays.columns:
        keys += [stays["stay_id"].str.len_chars(), stays["stay_id"]]
    elif stays["subject"].is_duplicated().any():
        keys += [stays["site"], *columns.table.select(~pl.selectors.nested())]
    table = pl.DataFrame({f"key{number}": key for number, key in enumerate(keys)})
    return (
        table.with_columns(stays["stay"], stays["subject"])
        .sort(table.columns, maintain_order=True)
        .with_columns(order=pl.int_range(1, pl.len() + 1).over("subject"))
        .sort("stay")["order"]
    )

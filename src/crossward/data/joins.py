"""Adding the columns of other tables to the stays."""

import polars as pl

from crossward.data.formats.sql_tables import locate, read_whole
from crossward.data.ledger import Ledger
from crossward.data.parsing.ids import as_ids, require_own_column, require_undamaged
from crossward.data.parsing.names import find_column
from crossward.data.settings import DataSettings
from crossward.data.sql.warehouse import Warehouse
from crossward.errors import InputError, suggest


def with_joins(
    stays: pl.DataFrame, where: str, data: DataSettings, ledger: Ledger, warehouse: Warehouse | None
) -> pl.DataFrame:
    """A stay with no match gets blanks. A column that the stays already have is not replaced."""
    for number, join in enumerate(data.join, start=1):
        path = locate(join, f"join query {number}", data, warehouse)
        account = ledger.account(path)
        other = account.take(read_whole(path, data, *join.by.values()))
        ours = [find_column(stays.columns, n) or data.columns.get(n, n) for n in join.by]
        left, right = _keys(stays, ours, where), _keys(other, list(join.by.values()), str(path))
        if right.drop_nulls().is_duplicated().any():
            raise InputError(
                f"data.join: {path} has several rows for one {', '.join(join.by.values())}, so it "
                "cannot add columns to the stays. Join by more columns, or read it as events."
            )
        new = [name for name in other.columns if not find_column(stays.columns, name)]
        found = left.join(
            right.with_row_index("match"), on=right.columns, how="left", maintain_order="left"
        )
        if not found["match"].count():
            raise InputError(f"data.join: no row of {path} matches a stay in {where}. Check `by`.")
        unmatched = ~pl.int_range(pl.len()).is_in(found["match"].drop_nulls().implode())
        account.use(account.drop(right, {"Matches no stay": unmatched}))
        strays = right.filter(unmatched)
        for key in right.columns:
            require_undamaged(strays[key], left[key], str(path), ledger)
        if stay_id := find_column(stays.columns, data.columns.get("stay_id", "stay_id")):
            ids = as_ids(stays[stay_id], f"{where}, column {stay_id!r},")
            require_own_column(strays["key0"], left["key0"], ids, str(path), ledger)
        stays = stays.with_columns(other[name].gather(found["match"]) for name in new)
    return stays


def _keys(table: pl.DataFrame, names: list[str], where: str) -> pl.DataFrame:
    keys = {}
    for number, name in enumerate(names):
        if (theirs := find_column(table.columns, name)) is None:
            raise InputError(
                f"data.join: {where} has no column {name!r}. {suggest(name, table.columns)}"
            )
        keys[f"key{number}"] = as_ids(table[theirs], f"{where}, column {theirs!r},")
    return pl.DataFrame(keys)

"""Tying the rows of an events or recordings table to subjects, stays and times."""

import logging

import polars as pl

from crossward.errors import InputError
from crossward.sources.cells import as_ids
from crossward.sources.columns import Columns
from crossward.sources.names import require_columns
from crossward.sources.times import TIME

log = logging.getLogger(__name__)


def shares_clock(stays: pl.DataFrame, columns: Columns) -> bool:
    """Whether times from different stays of a subject can be compared."""
    return columns.dated or stays["start"].n_unique() > 1


def require_filled(table: pl.DataFrame, name: str, where: str) -> None:
    if table[name].has_nulls():
        raise InputError(
            f"{where}, column {name!r}, is blank in {table[name].null_count():,} rows. "
            "Fill or remove them."
        )


class Owners:
    """For one table, which may come in batches."""

    def __init__(self, where: str, stays: pl.DataFrame, columns: Columns) -> None:
        self.where, self.stays, self.columns = where, stays, columns
        self._subjects = stays.group_by("subject_id").agg(
            pl.col("subject").first(), only=pl.when(pl.len() == 1).then(pl.col("stay").first())
        )
        self._placed = self._strays = 0
        self._example = ("", "")

    def place(self, table: pl.DataFrame, details: pl.DataFrame) -> pl.DataFrame:
        """`details`, after each row's subject, stay and time. Rows of nobody's are left out."""
        key = (
            "stay_id"
            if "stay_id" in table.columns and "subject_id" not in table.columns
            else "subject_id"
        )
        require_columns(table.columns, table, self.where, key)
        require_filled(table, key, self.where)
        owners = self._owners(table)
        times = [
            self._times(table[n], n, owners) for n in ("time", "result_time") if n in table.columns
        ]
        # A result counts from when it was known.
        rows = owners.with_columns(time=pl.max_horizontal(pl.lit(None, TIME), *times)).hstack(
            details
        )
        timed, named = pl.col("time").is_not_null(), pl.col("named")
        if self.columns.dated and not self.columns.data.time_unit:
            # A subject's only stay does not own what is dated long before or after it.
            rows = rows.with_columns(stay=pl.when(named | ~timed).then("stay"))
        known = rows.filter(
            pl.col("subject").is_not_null(), timed | pl.col("stay").is_not_null() | ~named
        )
        self._placed += known.height
        self._strays += rows.height - known.height
        if table.height:
            self._example = (table[key][0], self.stays[key][0])
        return known.drop("named")

    def finish(self) -> None:
        """In a database, people with no stay are normal. In a user's extract they hint at a fault."""
        is_extract = self.columns.data.format == "tables"
        if not self._strays or (self._placed and not is_extract):
            return
        if not self._placed and is_extract:
            raise InputError(
                f"No row of {self.where} belongs to a stay in {self.columns.where}: its ids look like "
                f"{self._example[0]!r}, and the stays' like {self._example[1]!r}. "
                "Export both with the same subject_id and stay_id."
            )
        log.warning(
            f"{self._strays:,} rows of {self.where} belong to no stay in {self.columns.where}; left out."
        )

    def _owners(self, table: pl.DataFrame) -> pl.DataFrame:
        """Each row's subject, and its stay if it names one or the subject has only one."""
        keys = [name for name in ("subject_id", "stay_id") if name in table.columns]
        # A stay's rows usually lie together, so each run of them is looked up once.
        changed = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in keys)
        opens = table.select(changed).to_series()
        runs = table.select(keys).filter(opens)
        ids = pl.DataFrame({n: as_ids(runs[n], f"{self.where}, column {n!r},") for n in keys})
        return self._looked_up(ids)[opens.cum_sum() - 1]

    def _looked_up(self, ids: pl.DataFrame) -> pl.DataFrame:
        stays = self.stays.select("subject_id", "stay_id", "subject", "stay")
        if ids.columns == ["stay_id"]:
            if stays["stay_id"].is_duplicated().any():
                raise InputError(
                    f"{self.where} needs a subject_id, because subjects share stay ids. Add it."
                )
            ids = ids.join(stays, on="stay_id", how="left", maintain_order="left")
            return ids.select("subject", "stay", named=True)
        ids = ids.join(self._subjects, on="subject_id", how="left", maintain_order="left")
        if "stay_id" not in ids.columns:
            return ids.select("subject", stay="only", named=False)
        ids = ids.join(
            stays.drop("subject"), on=["subject_id", "stay_id"], how="left", maintain_order="left"
        )
        named = pl.col("stay_id").is_not_null()
        return ids.select(
            "subject", stay=pl.when(named).then("stay").otherwise("only"), named=named
        )

    def _times(self, cells: pl.Series, name: str, owners: pl.DataFrame) -> pl.Series:
        where = f"{self.where}, column {name!r},"
        times = self.columns.clock.read(cells, where)
        if times.dtype == TIME:
            if times.count() and not self.columns.dated:
                raise InputError(
                    f"{where} has dates, but {self.columns.where} has no `start` date to count from. "
                    "Name it in data.columns, as in `columns: {start: admitted}`."
                )
            return times
        if (owners["subject"].is_not_null() & owners["stay"].is_null() & ~owners["named"]).any():
            raise InputError(
                f"{where} counts from the stay's start, but some subjects have several stays and "
                "their events have no stay_id. Add that column to both tables."
            )
        return self.stays["start"].gather(owners["stay"]) + times

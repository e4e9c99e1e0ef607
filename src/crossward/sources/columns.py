"""The stays table's own and derived columns, each read only when the study uses it."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from crossward.errors import InputError, quoted, suggest
from crossward.sources import expressions
from crossward.sources.cells import (
    NO_NUMBER,
    TRUTH,
    as_text,
    read_truth,
    read_values,
    without_sentinels,
)
from crossward.sources.names import find_column, header_key, map_columns
from crossward.sources.settings import STAY_COLUMNS, DataSettings
from crossward.sources.times import ORIGIN, TIME, Clock, looks_like_times

log = logging.getLogger(__name__)

MOST_READINGS = 64


class Columns:
    """`kinds` holds how each column was read in expressions. A saved model fixes its own."""

    def __init__(
        self, table: pl.DataFrame, where: str, data: DataSettings, kinds: Mapping[str, str]
    ) -> None:
        self.table, self.where, self.data = table, where, data
        self.clock = Clock(data)
        self.kinds: dict[str, str] = {}
        self._fixed_kinds = kinds
        self._mapped = map_columns(table, where, data.columns, STAY_COLUMNS, STAY_COLUMNS)
        self._derived = {header_key(name): sql for name, sql in data.derive.items()}
        self._deriving: list[str] = []
        self._cache: dict[str, pl.Series] = {}
        self._values: dict[str, pl.DataFrame] = {}
        self.start = pl.repeat(ORIGIN, table.height, dtype=TIME, eager=True)
        self.dated = False
        if self.has("start"):
            start = self.clock.read(self.cells("start", "data"), self.place("start"))
            self.dated = start.dtype == TIME
            self.start = start if self.dated else self.start + start
            wall = self.clock.local(self.start)
            self.clock.starts_have_hours = self.dated and (wall != wall.dt.truncate("1d")).any()

    @property
    def names(self) -> list[str]:
        return [*self.table.columns, *self._mapped, *self.data.derive]

    @property
    def id_columns(self) -> set[str]:
        return {header_key(self._file_name(name) or name) for name in ("subject_id", "stay_id")}

    def has(self, name: str) -> bool:
        return find_column(self.names, name) is not None

    def is_derived(self, name: str) -> bool:
        """A derived column may replace one of the file's, which its own expression still sees."""
        return header_key(name) in self._derived and header_key(name) not in self._deriving

    def is_category(self, name: str) -> bool:
        return any(
            find_column(self.data.categorical, n) for n in (name, self._file_name(name) or name)
        )

    def place(self, name: str) -> str:
        """How a message names the column."""
        if self.is_derived(name):
            return f"data.derive.{name}"
        return f"{self.where}, column {self._file_name(name)!r},"

    def cells(self, name: str, key: str) -> pl.Series:
        """The column as it is written, with sentinels as null. `key` is the setting that asks."""
        if self.is_derived(name):
            return self._derive(header_key(name)).alias(name)
        if (theirs := self._file_name(name)) is None:
            circular = " before it is derived" if header_key(name) in self._deriving else ""
            raise InputError(
                f"{key}: {self.where} has no column {name!r}{circular}. {suggest(name, self.names)}"
            )
        if name in ("subject_id", "stay_id"):
            return self.table[theirs]
        sentinels = [*self.data.sentinels(name), *self.data.sentinels(theirs)]
        return without_sentinels(self.table[theirs], sentinels).alias(name)

    def times(self, name: str, key: str) -> pl.Series:
        """Timestamps. Numbers count from the stay's start, or share its clock if that is a number."""
        if header_key(name) == "start":
            return self.start
        times = self.clock.read(self.cells(name, key), self.place(name))
        if times.dtype != TIME:
            return self.start + times if self.dated else times + ORIGIN
        if times.count() and not self.dated and not self.is_derived(name):
            raise InputError(
                f"{self.place(name)} has dates, but the stays have no `start` date to count from. "
                "Name it in data.columns, as in `columns: {start: admitted}`."
            )
        return times

    def values(self, name: str, key: str) -> pl.DataFrame:
        """The column's `value` and `category`, as `read_values` gives them."""
        if name not in self._values:
            self._values[name] = self._read_values(name, key)
        return self._values[name]

    def _read_values(self, name: str, key: str) -> pl.DataFrame:
        cells = self.cells(name, key)
        if self.is_category(name):
            category = as_text(cells).str.to_lowercase().to_frame("category")
            return category.select(pl.lit(None, pl.Float64).alias("value"), "category")
        return read_values(cells, self.place(name), self.data.decimal)

    def truth(self, sql: str, key: str) -> pl.Series:
        """A column or an expression as true, false or null."""
        if self.has(sql):
            return read_truth(self.cells(sql, key), f"{key}: {self.place(sql)}")
        return read_truth(self.evaluate(sql, key), f"{key}: `{sql}`")

    def sources(self, sql: str, key: str) -> set[str]:
        """The file's columns that a name or an expression is made from."""
        return {name for name, derived in self._lineage(sql, key, ()) if not derived}

    def derivations(self, names: Iterable[str]) -> dict[str, str]:
        """The definitions that these columns depend on."""
        lineage = {step for name in names for step in self._lineage(name, "data.static", ())}
        return {name: self._derived[name] for name, derived in sorted(lineage) if derived}

    def is_available(self, name: str) -> bool:
        """Whether the file has this column, or all that it is derived from."""
        return self.has(name) and all(map(self._file_name, self.sources(name, "data.static")))

    def _lineage(self, sql: str, key: str, within: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
        for root in [sql] if self.has(sql) else expressions.parse(sql, key).meta.root_names():
            name = header_key(root)
            if name in self._derived and name not in within:
                yield name, True
                yield from self._lineage(
                    self._derived[name], f"data.derive.{name}", (*within, name)
                )
            else:
                yield header_key(self._file_name(root) or root), False

    def evaluate(self, sql: str, key: str) -> pl.Series:
        """Each column is read as what it looks like, or else as the expression needs it.

        So `site = 1` and `site = '1'` both work, as do `died`, `died = 1` and `died = 'Y'`.
        """
        expression = expressions.parse(sql, key)
        names = sorted(set(expression.meta.root_names()))
        readings = itertools.product(*(self._readings(name, key).items() for name in names))
        errors = []
        for reading in itertools.islice(readings, MOST_READINGS):
            columns = {name: cells for name, (_, cells) in zip(names, reading, strict=True)}
            table = pl.DataFrame(columns or {"row": self.start})
            try:
                result = expressions.evaluate(expression, table, sql, key)
            except pl.exceptions.PolarsError as error:
                errors.append(str(error).splitlines()[0])
                continue
            for name, (kind, cells) in zip(names, reading, strict=True):
                self.kinds[f"{key}/{header_key(name)}"] = kind
                self._warn_of_lost_text(name, cells, key)
            return result
        raise InputError(f"{key}: `{sql}` cannot be computed ({errors[0]}). {expressions.HINT}")

    def _file_name(self, name: str) -> str | None:
        return self._mapped.get(header_key(name)) or find_column(self.table.columns, name)

    def _derive(self, name: str) -> pl.Series:
        if name not in self._cache:
            self._deriving.append(name)
            sql, key = self._derived[name], f"data.derive.{name}"
            self._cache[name] = self.cells(sql, key) if self.has(sql) else self.evaluate(sql, key)
            self._deriving.pop()
        return self._cache[name]

    def _readings(self, name: str, key: str) -> dict[str, pl.Series]:
        """The ways in which a column can be read, the likeliest first."""
        if header_key(name) == "start" and not self._deriving.count("start"):
            return {"time": self.start}
        cells = self.cells(name, key)
        if header_key(name) in ("end", "death_time") or looks_like_times(cells):
            if self.dated or not looks_like_times(cells):
                return {"time": self.times(name, key)}
            return {"time": self.clock.read(cells, self.place(name))}
        if cells.dtype == pl.Duration:
            return {"duration": cells}
        text, read = as_text(cells), read_values(cells, self.place(name), self.data.decimal)
        readings = {"text": text, "number": read["value"]}
        lower = text.str.to_lowercase()
        if lower.drop_nulls().is_in(list(TRUTH)).all():
            readings["truth"] = read_truth(text, name)
            readings["number"] = readings["truth"].cast(pl.Float64)
        if (fixed := self._fixed_kinds.get(f"{key}/{header_key(name)}")) in readings:
            return {fixed: readings[fixed]}
        numbers = read["value"].drop_nulls().n_unique()
        words = _words(read).n_unique()
        if "truth" not in readings and words and numbers <= words:
            del readings["number"]
        elif not self.is_category(name) and (read["category"].is_null() & text.is_not_null()).any():
            readings = {"number": readings.pop("number"), **readings}
        return readings

    def _warn_of_lost_text(self, name: str, read: pl.Series, key: str) -> None:
        if read.dtype == pl.Float64:
            lost = as_text(self.cells(name, key)).filter(read.is_null()).drop_nulls()
            if len(lost := lost.filter(~lost.str.to_lowercase().is_in(NO_NUMBER))):
                log.warning(
                    f"{key}: {self.place(name)} is read as numbers, so {len(lost):,} cells such as "
                    f"{quoted(lost.unique().sort(), 3)} are missing. If its values are categories, "
                    "list it in data.categorical."
                )


def _words(read: pl.DataFrame) -> pl.Series:
    return read.filter(pl.col("value").is_null(), ~pl.col("category").is_in(NO_NUMBER))["category"]

"""The stays table's own and derived columns, each read only when the study uses it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import polars as pl

from crossward.data import column_types
from crossward.data.ledger import Ledger
from crossward.data.parsing import expressions, midnight
from crossward.data.parsing.cells import (
    NO_NUMBER,
    as_text,
    read_truth,
    read_units,
    read_values,
    with_levels,
    without_sentinels,
)
from crossward.data.parsing.expression_types import choose_kinds
from crossward.data.parsing.names import (
    find_column,
    header_key,
    lookalikes,
    map_columns,
    unit_column,
)
from crossward.data.parsing.times import ORIGIN, TIME, Clock, is_placeholder, looks_like_times
from crossward.data.settings import STAY_COLUMNS, DataSettings
from crossward.errors import InputError, suggest

MOST_LEVELS = 10  # a column of numbers with more is a measurement


class Columns:
    """`kinds` holds how each column was read in expressions. A saved model fixes its own.

    By the key of each expression that was computed, `operands` has the values that it read, and
    `tests` the levels that it looked for. `conversions` has the factors and offsets of its columns.
    """

    def __init__(
        self,
        table: pl.DataFrame,
        where: str,
        data: DataSettings,
        kinds: Mapping[str, str],
        ledger: Ledger,
    ) -> None:
        self.table, self.where, self.data, self.ledger = table, where, data, ledger
        self.operands: dict[str, dict[str, pl.DataFrame]] = {}
        self.conversions: dict[str, dict[str, tuple[pl.Series, pl.Series]]] = {"": {}}
        self.tests: dict[str, list[expressions.LevelTest]] = {}
        self.clock = Clock(data)
        self.kinds: dict[str, str] = {}
        self._fixed_kinds = kinds
        self._mapped = map_columns(table, where, data.columns, STAY_COLUMNS, STAY_COLUMNS)
        self._derived = {header_key(name): sql for name, sql in data.derive.items()}
        self._deriving: list[str] = []
        self._cache: dict[str, pl.Series] = {}
        self._cleaned: dict[tuple[str, str], pl.Series] = {}
        self._values: dict[str, pl.DataFrame] = {}
        self.start = pl.repeat(ORIGIN, table.height, dtype=TIME, eager=True)
        self.dated = False
        if self.has("start"):
            start = self.clock.read(self.cells("start", "data"), self.place("start"), role="start")
            self.dated = start.dtype == TIME
            self.start = start if self.dated else self.start + start

    @property
    def names(self) -> list[str]:
        return [*self.table.columns, *self._mapped, *self.data.derive]

    @property
    def id_columns(self) -> set[str]:
        return {header_key(self._file_name(name) or name) for name in ("subject_id", "stay_id")}

    def has(self, name: str) -> bool:
        return find_column(self.names, name) is not None

    def is_derived(self, name: str) -> bool:
        """False while the column is being derived, so that its expression sees the file's own."""
        return header_key(name) in self._derived and not self.is_deriving(name)

    def is_deriving(self, name: str) -> bool:
        return header_key(name) in self._deriving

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
            circular = " before it is derived" if self.is_deriving(name) else ""
            raise InputError(
                f"{key}: {self.where} has no column {name!r}{circular}. {suggest(name, self.names)}"
            )
        if name in ("subject_id", "stay_id"):
            return self.table[theirs]
        if (name, theirs) not in self._cleaned:
            sentinels = [*self.data.sentinels(name), *self.data.sentinels(theirs)]
            levels = self.data.levels.get(find_column(self.data.levels, theirs) or "", {})
            cells = with_levels(without_sentinels(self.table[theirs], sentinels), levels)
            self._cleaned[name, theirs] = cells.alias(name)
        return self._cleaned[name, theirs]

    def times(self, name: str, key: str) -> pl.Series:
        """The times of an outcome or an end. A stamp of 00:00 that may not be one stops the study."""
        stamps = self.stamps(name, key)
        if self.data.midnight is None:
            subject = self.cells("subject_id", "data") if self.has("subject_id") else None
            site = as_text(self.cells("site", "data")) if self.has("site") else pl.lit("")
            stamps = stamps.with_columns(
                site=site,
                code=pl.lit(""),
                subject=pl.int_range(pl.len()) if subject is None else subject,
            )
            midnight.require_known_hours(
                midnight.tally(stamps.drop_nulls("time")), self.place(name)
            )
        return stamps["time"]

    def stamps(self, name: str, key: str, *, follows_start: bool = True) -> pl.DataFrame:
        """As `Clock.stamps`, with placeholders as blanks.

        Numbers count from the stay's start, or share its clock if that is a number.
        """
        if header_key(name) == "start":
            return self.start.to_frame("time").with_columns(hour=pl.lit(None, pl.Int8))
        stamps = self.clock.stamps(self.cells(name, key), self.place(name))
        if (times := stamps["time"]).dtype != TIME:
            return stamps.with_columns(time=self.start + times if self.dated else times + ORIGIN)
        if not self.dated:
            if times.count() and not self.is_derived(name):
                raise InputError(
                    f"{self.place(name)} has dates, but the stays have no `start` date to count "
                    "from. Name it in data.columns, as in `columns: {start: admitted}`."
                )
            return stamps
        wall, start = pl.lit(self.clock.local(times)), pl.lit(self.start)
        is_real = ~is_placeholder(wall, start, follows_start=follows_start)
        return stamps.select(pl.when(is_real).then(pl.all()))

    def placeholders(self, name: str, times: pl.Series) -> pl.Series:
        """Where the column has a date that was read as a blank."""
        written = as_text(self.cells(name, "data")).str.to_lowercase()
        return (times.is_null() & ~written.is_in(NO_NUMBER)).fill_null(False)

    def require_mapped(self, ours: str) -> None:
        """Stops if we lack a column of times that the file seems to have under its own name."""
        taken = {header_key(name) for name in self._mapped.values()}
        for name in [] if self.has(ours) else lookalikes(self.table.columns, ours):
            cells = self.table[name]
            counts = self.data.time_unit and read_values(cells, name, ".")["value"].count()
            if header_key(name) not in taken and (looks_like_times(cells) or counts):
                self.ledger.doubt(
                    name,
                    f"The stays have no `{ours}`, but their column {name!r} looks like it",
                    f"Name it in data.columns, as in `columns: {{{ours}: {name}}}`.",
                )

    def values(self, name: str, key: str) -> pl.DataFrame:
        """The column's `value` and `category`, as `read_values` gives them."""
        if name not in self._values:
            self._values[name] = self._read_values(self.cells(name, key))
        return self._values[name]

    def _read_values(self, cells: pl.Series) -> pl.DataFrame:
        name = cells.name
        if self.is_category(name):
            category = as_text(cells).str.to_lowercase().to_frame("category")
            return category.select(pl.lit(None, pl.Float64).alias("value"), "category")
        return read_values(cells, self.place(name), self.data.decimal)

    def unit(self, name: str) -> pl.Series | None:
        """What a column such as `weight_unit` states for each stay."""
        stated = None if self.is_derived(name) else unit_column(self.table.columns, name)
        if stated is None:
            return None
        return read_units(self.table[stated], self.data.unit_names)

    def read(self, sql: str, key: str) -> pl.Series:
        """A column as it is written, or else the value of an expression."""
        return self.cells(sql, key) if self.has(sql) else self.evaluate(sql, key)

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
        names, readings = sorted(set(expression.meta.root_names())), {}
        for name in names:
            fixed = self._fixed_kinds.get(f"{key}/{header_key(name)}")
            readings[name] = column_types.readings_of(self, name, sql, key, fixed)
        try:
            kinds = choose_kinds(expression, readings)
            table = pl.DataFrame({n: readings[n][kinds[n]] for n in names} or {"row": self.start})
            result, self.tests[key] = expressions.evaluate(table, sql, key)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{key}: `{sql}` cannot be computed ({cause}). {expressions.HINT}"
            ) from None
        except RecursionError:
            raise InputError(f"{key} is nested too deeply. Split it up in data.derive.") from None
        for name in names:
            self.kinds[f"{key}/{header_key(name)}"] = kinds[name]
            column_types.warn_of_lost_text(self, name, table[name], key)
        self.operands[key] = {
            header_key(n): column_types.in_unit(self, self._read_values(self.cells(n, key)), n, key)
            for n in names
            if not table[n].dtype.is_temporal()
        }
        is_later_time = result.dtype == TIME and not self.is_deriving("start")
        return column_types.days_to_their_end(self, result) if is_later_time else result

    def identifies(self, name: str) -> bool:
        """Whether a column is an id, or like one has a value of its own for most subjects."""
        if self.sources(name, "data") & self.id_columns:
            return True
        if (theirs := self._file_name(name)) is None:
            return any(self.identifies(n) for n in self.sources(name, "data") if self._file_name(n))
        cells = self.table[theirs].drop_nulls()
        return cells.n_unique() > max(MOST_LEVELS, min(len(cells), self._subjects) / 2)

    @cached_property
    def _subjects(self) -> int:
        has_ids = self.has("subject_id")
        return self.cells("subject_id", "data").n_unique() if has_ids else self.table.height

    def _file_name(self, name: str) -> str | None:
        return self._mapped.get(header_key(name)) or find_column(self.table.columns, name)

    def _derive(self, name: str) -> pl.Series:
        if name not in self._cache:
            self._deriving.append(name)
            sql, key = self._derived[name], f"data.derive.{name}"
            self._cache[name] = self.cells(sql, key) if self.has(sql) else self.evaluate(sql, key)
            self._deriving.pop()
        return self._cache[name]

"""Events and static inputs as arrays, which are as quick for one stay as for millions."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

CODES = [float(code) for code in range(-2, 10)]  # the numbers that can be levels
_SLOTS, _NUMBERS = np.array([*CODES, np.nan]), [*(f"{code:g}" for code in CODES), "", None]


class Cell(NamedTuple):
    """All that is said of an event, but for its time and its exact value.

    Few cells differ, so a rule can be plain Python that looks at each one once.
    """

    code: str
    category: str | None = None
    unit: str | None = None
    number: str | None = None  # its digits if it is among CODES, or "" for any other value

    @property
    def level(self) -> str | None:
        return self.number if self.category is None else self.category


class EventArrays(NamedTuple):
    """A table of inputs. What it has as null is NaN here, and `cell` is a position in `cells`."""

    row: np.ndarray
    hours: np.ndarray
    value: np.ndarray
    cell: np.ndarray
    cells: Sequence[Cell]

    @classmethod
    def of(cls, table: pl.DataFrame) -> "EventArrays":
        texts = [table.get_column(n, default=pl.Series([], dtype=pl.String)) for n in Cell._fields]
        index, first = np.zeros((2, 0), int)
        for cells in (own for own in texts if own.count()):
            key = cells.cast(pl.Categorical).to_physical().cast(pl.Int64).fill_null(-1)
            key = key + pl.Series(index) * 2**33 if len(index) else key
            first = key.arg_unique().to_numpy()
            index = key.replace_strict(key[first], np.arange(len(first))).to_numpy()
        said = [own[first].to_list() if len(own) else [None] * len(first) for own in texts[:3]]
        row, hours, value = (table[name].to_numpy() for name in cls._fields[:3])
        return cls.keyed(row, hours, value, index, list(zip(*said, strict=True)))

    @classmethod
    def keyed(
        cls,
        row: np.ndarray,
        hours: np.ndarray,
        value: np.ndarray,
        key: np.ndarray,
        keys: Sequence[tuple[str, str | None, str | None]],
    ) -> "EventArrays":
        """`key` is a position in `keys`, each of which is a code, a category and a unit."""
        slot = _SLOTS.searchsorted(value)
        key = key * len(_NUMBERS) + np.where(
            _SLOTS[slot] == value, slot, len(CODES) + np.isnan(value)
        )
        used = np.bincount(key) > 0
        pairs = zip(
            *(own.tolist() for own in divmod(used.nonzero()[0], len(_NUMBERS))), strict=True
        )
        cells = [Cell._make((*keys[number], _NUMBERS[slot])) for number, slot in pairs]
        return cls(row, hours, value, (used.cumsum() - 1)[key], cells)

    def frame(self) -> pl.DataFrame:
        texts = {name: [getattr(own, name) for own in self.cells] for name in ("code", "category")}
        index = pl.Series(self.cell.astype(np.uint32))
        code, category = (pl.Series(name, own, pl.String)[index] for name, own in texts.items())
        hours, value = (
            pl.Series(n, getattr(self, n), nan_to_null=True) for n in ("hours", "value")
        )
        return pl.DataFrame([pl.Series("row", self.row), code, hours, value, category])

    def take(self, index: np.ndarray) -> "EventArrays":
        row, hours, value, cell = (own[index] for own in self[:4])
        return EventArrays(row, hours, value, cell, self.cells)

    def spread(self, by_cell: Iterable[Any], dtype: type) -> np.ndarray:
        """From something for each of the `cells`, to that for each event."""
        return np.fromiter(by_cell, dtype, len(self.cells))[self.cell]

    def in_order(self) -> "EventArrays":
        """By row and code, oldest first. Value and category settle ties, so the file's order cannot."""
        key = self.row.astype(np.int64) * len(self.cells) + self._ranks("code")
        found = self.take(order := key.argsort(kind="stable"))
        key, hours = key[order], found.hours
        unsettled = (key[1:] == key[:-1]) & ~(hours[1:] < hours[:-1])
        if not unsettled.any():
            return found
        run = np.concatenate([[0], (key[1:] != key[:-1]).cumsum()])
        at = (np.bincount(run[1:], unsettled) > 0)[run].nonzero()[0]
        tied = found.take(at)
        ties = tied._ranks("category"), np.fmax(tied.value, -np.inf), -tied.hours, run[at]
        order[at] = order[at][np.lexsort(ties)]
        return self.take(order)

    def _ranks(self, field: str) -> np.ndarray:
        texts = [getattr(cell, field) or "" for cell in self.cells]
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}
        return self.spread(map(ranks.get, texts), int)

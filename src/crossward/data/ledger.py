"""The ledger: every row of every file is used, or left out for a counted reason."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import polars as pl

from crossward.data.parsing.names import header_key
from crossward.errors import Doubt

# Where one row of a file gives several events, this column tells which row of the batch it was.
LINE = "line"


@dataclass(eq=False)
class Account:
    """The rows of one file. Each count is kept on its own, so read = used + left out is a real check."""

    name: str
    read: int = 0
    used: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    def take(self, table: pl.DataFrame) -> pl.DataFrame:
        self.read += table.height
        return table

    def drop(self, table: pl.DataFrame, reasons: Mapping[str, pl.Expr | pl.Series]) -> pl.DataFrame:
        """The table without the rows that meet a condition. Each counts under its first reason."""
        marks = [f"#{number}" for number in range(len(reasons))]
        table = table.with_columns(**dict(zip(marks, reasons.values(), strict=True)))
        for mark, reason in zip(marks, reasons, strict=True):
            if table[mark].any():
                before, table = _rows(table), table.filter(~pl.col(mark).fill_null(False))
                self.left_out += Counter({reason: before - _rows(table)})
        return table.drop(marks)

    def use(self, table: pl.DataFrame) -> pl.DataFrame:
        self.used += _rows(table)
        return table


def _rows(table: pl.DataFrame) -> int:
    return table[LINE].n_unique() if LINE in table.columns else table.height


class Ledger:
    """The accounts of one source, and the doubts about it that the study file accepts.

    `notes` are for the report, and say what was left out that a user might expect to be in.
    """

    def __init__(self, accept: Iterable[str] = ()) -> None:
        self.accounts: dict[str, Account] = {}
        self.accepted: list[str] = []
        self.notes: list[str] = []
        self._accept = tuple(accept)

    def account(self, file: object) -> Account:
        """A file that is read twice, as stays and as events, has two accounts."""
        name = str(file)
        while name in self.accounts:
            name += " (again)"
        self.accounts[name] = Account(name)
        return self.accounts[name]

    def doubt(self, name: str, finding: str, remedy: str) -> None:
        if (said := stop_unless_accepted(name, finding, remedy, self._accept)) not in self.accepted:
            self.accepted.append(said)


def is_accepted(name: str, accept: Iterable[str]) -> bool:
    return header_key(name) in map(header_key, accept)


def stop_unless_accepted(name: str, finding: str, remedy: str, accept: Iterable[str]) -> str:
    """Gives a sentence for the report. Only the `remedy` may show an id, a cell or a path."""
    if not is_accepted(name, accept):
        listed = name if name.replace(".", "_").isidentifier() else repr(name)
        message = f"{finding}. {remedy} If it is as it should be, add `accept: [{listed}]`."
        raise Doubt(message, name, finding)
    return f"{finding}. The study file accepts this."

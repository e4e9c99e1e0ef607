"""The schema: what each input is. It is learned once, saved in the model, and the judge at scoring."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from crossward.data import dictionary
from crossward.data.arrays import Cell, EventArrays
from crossward.data.ledger import is_accepted, stop_unless_accepted
from crossward.data.parsing.cells import BLANKS, NO_NUMBER
from crossward.data.parsing.units import conversion, spelling
from crossward.errors import quoted
from crossward.settings import Settings

INPUT_SCHEMA = pl.Schema(
    {
        "row": pl.UInt32(),
        "code": pl.String(),
        "hours": pl.Float64(),
        "value": pl.Float64(),
        "category": pl.String(),
    }
)
STATIC_PREFIX = "stay."
# Between a derived input's name and that of a column which it is made from. The schema checks both.
OPERAND = " from column "
IMPOSSIBLE, UNLISTED, BLANK = "impossible", "unlisted", "blank"
FAULTS = (None, IMPOSSIBLE, UNLISTED, BLANK)
IS_STATIC = pl.col("code").str.starts_with(STATIC_PREFIX)
# A cell as one of its variable's levels.
LEVEL = pl.coalesce("category", pl.col("value").cast(pl.String).str.strip_suffix(".0"))
Scale = tuple[list[float], list[float]]  # quantiles, and their normal scores


def name_of(code: str) -> str:
    """What the study file calls a variable."""
    if not code.startswith(STATIC_PREFIX):
        return code
    return code.removeprefix(STATIC_PREFIX).rpartition(OPERAND)[2]


class Variable(Settings):
    """A `binary` variable has two codes, such as 0 and 1 or 1 and 2. A number may have words too."""

    kind: Literal["number", "binary", "category"] = "number"
    unit: str = ""  # that its values are converted to
    unstated: str = ""  # the unit of a value that states none, if it is known
    other_units: tuple[str, ...] = ()  # of other dimensions; each is a variable of its own
    spellings: dict[str, str] = {}  # other ways to write a level
    levels: dict[str, float] | None = None  # each one's share
    has_rare_levels: bool = False  # so that another level is no surprise
    possible: tuple[float, float] | None = None
    may_be_blank: bool = True

    def respelt(self, cell: Cell) -> Cell:
        if cell.category is not None and cell.number is not None and self.kind != "category":
            cell = cell._replace(category=None)  # `> 89` and `4.2 H` are numbers here
        if (level := self.spellings.get(cell.level or "")) is None:
            return cell
        return Cell(cell.code, number=level) if self.kind == "binary" else Cell(cell.code, level)

    def fault(self, cell: Cell, *, rare_too: bool) -> str | None:
        """But for an impossible value."""
        if cell.level is None:
            return None if self.may_be_blank else BLANK
        if self.kind == "number" and cell.number is not None:
            return None
        if self.levels is None or cell.level in self.levels or cell.category in BLANKS:
            return None
        is_missing = cell.category in NO_NUMBER and self.kind != "category"
        return None if is_missing or (self.has_rare_levels and not rare_too) else UNLISTED


_ANY = Variable(kind="category")  # for a code that the schema lacks


class Schema(Settings):
    """`unknown_share` of the training stays had an input too rare for the model to know.

    A schema that is not `complete` came from an older model, and knows only units and spellings.
    """

    variables: dict[str, Variable]
    complete: bool = True
    unknown_share: float = 0.0
    operand_scales: dict[str, Scale] = {}

    @cached_property
    def units(self) -> dict[str, str]:
        return {code: variable.unit for code, variable in self.variables.items() if variable.unit}

    def for_model(
        self, variables: Iterable[str], unknown_share: float, operand_scales: dict[str, Scale]
    ) -> "Schema":
        """Of the variables that a model knows, and the columns that its inputs are derived from."""
        known = set(variables)
        kept = {
            code: variable
            for code, variable in self.variables.items()
            if code in known or (code.startswith(STATIC_PREFIX) and OPERAND in code)
        }
        return Schema(variables=kept, unknown_share=unknown_share, operand_scales=operand_scales)

    def convert(self, inputs: pl.DataFrame, accept: Sequence[str] | None) -> pl.DataFrame:
        return self.converted(EventArrays.of(inputs), accept).frame()

    def converted(self, inputs: EventArrays, accept: Sequence[str] | None) -> EventArrays:
        """The inputs in the schema's units and spellings, sorted. Nothing is dropped.

        A unit that cannot be converted stops the study. If it is in `accept`, or that is None, its
        values become the variable `code [unit]`.
        """
        return self._in_spellings(self._in_units(inputs, accept)).in_order()

    def faults(
        self, inputs: EventArrays, accept: Sequence[str] = (), *, rare_too: bool = False
    ) -> np.ndarray:
        """For each converted input, the position in FAULTS of what the schema has against it.

        With `rare_too`, that includes any but the common levels of a column that an input is made from.
        """
        variables = [self.variables.get(cell.code, _ANY) for cell in inputs.cells]
        faults, limits = [], []
        for cell, variable in zip(inputs.cells, variables, strict=True):
            faults.append(FAULTS.index(variable.fault(cell, rare_too=rare_too)))
            limits.append(
                None if accept and is_accepted(name_of(cell.code), accept) else variable.possible
            )
        return np.where(
            outside(inputs, limits), FAULTS.index(IMPOSSIBLE), inputs.spread(faults, np.int8)
        )

    def problems(
        self, inputs: pl.DataFrame, accept: Sequence[str] = (), *, rare_too: bool = False
    ) -> pl.DataFrame:
        """The inputs that have `faults`, with their `position` and `problem`."""
        faults = self.faults(EventArrays.of(inputs), accept, rare_too=rare_too)
        return problem_table(inputs, faults, FAULTS)

    def _in_units(self, inputs: EventArrays, accept: Sequence[str] | None) -> EventArrays:
        stated, differing = defaultdict(set), set()
        for code, _, unit, number in inputs.cells:
            if number is not None and (variable := self.variables.get(code)):
                stated[code].add(unit or "")
                if (unit or variable.unstated or variable.unit) != variable.unit:
                    differing.add(code)
        changes = {
            (code, unit): change
            for code in sorted(differing)
            for unit, change in self._conversions(code, tuple(sorted(stated[code])), accept)
            if change != (code, 1, 0)
        }
        if not changes:
            return inputs
        codes, factors, offsets = zip(
            *(
                (number is not None and changes.get((code, unit or ""))) or (code, 1, 0)
                for code, _, unit, number in inputs.cells
            ),
            strict=True,
        )
        value, factor = inputs.value.copy(), inputs.spread(factors, float)
        with np.errstate(over="ignore"):  # an infinite value is impossible like any other
            converted = (value * factor + inputs.spread(offsets, float))[factor != 1]
        # Rounded so that 98.6 F is exactly 37 C, since ties matter to a quantile.
        value[factor != 1] = pl.Series(converted).round_sig_figs(10).to_numpy()
        keys = [(code, cell.category, None) for code, cell in zip(codes, inputs.cells, strict=True)]
        return EventArrays.keyed(inputs.row, inputs.hours, value, inputs.cell, keys)

    def _conversions(
        self, code: str, units: Sequence[str], accept: Sequence[str] | None
    ) -> Iterable[tuple[str, tuple[str, float, float]]]:
        """For each unit, the variable that its values belong to, with a factor and an offset."""
        variable, name = self.variables[code], name_of(code)
        if not variable.unit:
            known = [unit for unit in units if unit and spelling(unit)]
            several = any(conversion(name, unit, known[0]) != (1, 0) for unit in known)
            if several and self.complete and accept is not None:
                finding = f"{name!r} had no unit in training, and now has several: {quoted(known)}"
                remedy = "Export it in the unit of the training data."
                stop_unless_accepted(name, finding, remedy, accept)
            return
        codes = {variable.unit: code} | {u: f"{code} [{spelling(u)}]" for u in variable.other_units}
        for unit in units:
            stated = unit if unit and spelling(unit) else variable.unstated or variable.unit
            nearest = sorted(codes, key=lambda target: spelling(target) != spelling(stated))
            for target in nearest:
                if found := conversion(name, stated, target):
                    yield unit, (codes[target], *found)
                    break
            else:
                if accept is not None and (self.complete or is_standard(name)):
                    require_convertible(name, stated, variable.unit, accept)
                yield unit, (f"{code} [{spelling(stated)}]", 1.0, 0.0)

    def _in_spellings(self, inputs: EventArrays) -> EventArrays:
        cells = [self.variables.get(cell.code, _ANY).respelt(cell) for cell in inputs.cells]
        changed = [new.number != old.number for new, old in zip(cells, inputs.cells, strict=True)]
        if not any(changed):
            return inputs._replace(cells=cells)
        numbers = inputs.spread((float(cell.number or "nan") for cell in cells), float)
        value = np.where(inputs.spread(changed, bool), numbers, inputs.value)
        return inputs._replace(value=value, cells=cells)


def outside(inputs: EventArrays, limits: Sequence[tuple[float, float] | None]) -> np.ndarray:
    """Which values lie outside the limits of their cell."""
    low, high = np.array([own or (-np.inf, np.inf) for own in limits]).reshape(-1, 2).T
    return (inputs.value < low[inputs.cell]) | (inputs.value > high[inputs.cell])


def problem_table(
    inputs: pl.DataFrame, faults: np.ndarray, names: Sequence[str | None]
) -> pl.DataFrame:
    at = faults.nonzero()[0].astype(np.uint32)
    problem = pl.Series(names, dtype=pl.String).gather(faults[at])
    return inputs[at].select(INPUT_SCHEMA.names()).with_columns(position=at, problem=problem)


def usable(inputs: EventArrays, faults: np.ndarray) -> np.ndarray:
    """What a model is handed: no value that the schema refuses, and no derived input's operands.

    An event with no value still says that it was measured.
    """
    is_input = inputs.spread((OPERAND not in cell.code for cell in inputs.cells), bool)
    return is_input & ((faults == 0) | (faults == FAULTS.index(BLANK)))


def without_operands(inputs: pl.DataFrame) -> pl.DataFrame:
    is_operand = inputs["code"].str.contains(OPERAND, literal=True)
    return inputs.filter(~is_operand) if is_operand.any() else inputs


def is_standard(name: str) -> bool:
    """Whether the dictionary has this very name, and so fixes its unit."""
    return (entry := dictionary.entry(name)) is not None and entry.name == name.lower()


def require_convertible(name: str, unit: str, usual: str, accept: Iterable[str]) -> str:
    return stop_unless_accepted(
        name,
        f"{name!r} is measured in {usual}, but some values are in {unit[:40]!r}, which cannot be "
        "converted to that",
        f"If that is another way to write a unit, say which, as in `unit_names: {{{unit[:40]!r}: its "
        "usual spelling}` in `data`. If they are another test, give them a code of their own.",
        accept,
    )

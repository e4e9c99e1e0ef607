"""Putting a column into one unit for the expressions that read it, as `creatinine > 1.5` needs."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from crossward.data import dictionary
from crossward.data.parsing import expressions
from crossward.data.parsing.cells import read_values
from crossward.data.parsing.names import find_column, header_key
from crossward.data.parsing.units import conversion
from crossward.data.records import Records
from crossward.data.settings import EVERY
from crossward.errors import InputError


def align_operands(sources: Sequence[Records]) -> None:
    """Where a column is stated in several units, expressions see it in one.

    A source's own definition in `derive` is written for its own files, so it sees their unit.
    """
    shared = operand_units(sources)
    for records in sources:
        convert_operands(records, "", shared)
        for name, sql in records.data.derive.items():
            if any(other.data.derive.get(name) != sql for other in sources):
                convert_operands(
                    records, f"data.derive.{header_key(name)}", operand_units([records])
                )


def operand_units(sources: Sequence[Records]) -> dict[str, str]:
    """The unit in which expressions see each column.

    It is that of the rows which state none, if the dictionary can tell it, or else the commonest.
    """
    units = {}
    for name in dict.fromkeys(name for records in sources for name in _candidates(records)):
        having = [records for records in sources if name in _candidates(records)]
        stated = pl.concat(stated_units(records, name) for records in having)
        counts = Counter(dict(stated.drop_nulls().value_counts().sort("unit").rows()))
        usual = [unit for unit, _ in counts.most_common(1)]
        if stated.has_nulls():
            values = pl.concat(_numbers(records, name) for records in having)
            entry, bare = dictionary.entry(name), values.filter(stated.is_null()).drop_nulls()
            likely = entry.likely_unit(float(np.median(bare))) if entry and len(bare) else None
            usual = [likely] if likely else usual
        if usual:
            units[name] = usual[0]
    return units


def convert_operands(records: Records, key: str, units: Mapping[str, str]) -> None:
    """For the expression under `key`, or with no key for all others."""
    conversions = records.columns.conversions[key] = {}
    for name in units.keys() & _candidates(records):
        stated, factors, offsets = stated_units(records, name), {}, {}
        for unit in stated.drop_nulls().unique():
            if (found := conversion(name, unit, units[name])) and found != (1, 0):
                factors[unit], offsets[unit] = found
        if factors:
            factor = stated.replace_strict(factors, default=1.0)
            conversions[name] = factor, stated.replace_strict(offsets, default=0.0)


def require_convertible(records: Records, name: str, unit: str | None = None) -> None:
    """Stops unless all the stated units of an outcome's column convert to one, by default the first."""
    stated = stated_units(records, name).drop_nulls().unique().sort().to_list()
    for other in stated:
        if not conversion(name, other, target := unit or stated[0]):
            raise InputError(
                f"{records.columns.place(name)} has the unit {other[:40]!r}, which cannot be converted to "
                f"{target[:40]!r}. Export it in one unit, or map that spelling in data.unit_names."
            )


def _candidates(records: Records) -> set[str]:
    """The file's columns that state a unit, or that a derived column reads."""
    columns, derive = records.columns, records.data.derive
    read = {
        header_key(root)
        for name, sql in derive.items()
        if not columns.has(sql)
        for root in expressions.parse(sql, f"data.derive.{name}").meta.root_names()
    }
    names = {header_key(name) for name in columns.table.columns}
    stating = {n for n in names if find_column(records.data.units, n) or f"{n}_unit" in names}
    # The unit that is declared for a derived column is that of its result.
    return (stating | {n for n in read & names if dictionary.entry(n)}) - {*map(header_key, derive)}


def declared_units(by_site: Mapping[str, str], sites: pl.Series) -> pl.Series:
    units = {site: unit_at(by_site, site) for site in sites.drop_nulls().unique()}
    return sites.replace_strict(units, default=by_site.get(EVERY), return_dtype=pl.String)


def unit_at(by_site: Mapping[str, str], site: str | None) -> str | None:
    own = (unit for name, unit in by_site.items() if site and name.lower() == site.lower())
    return next(own, by_site.get(EVERY))


def stated_units(records: Records, name: str) -> pl.Series:
    by_site = records.data.units.get(find_column(records.data.units, name) or "", {})
    declared = declared_units(by_site, records.stays["site"])
    own = records.columns.unit(name)
    return (declared if own is None else own.fill_null(declared)).alias("unit")


def _numbers(records: Records, name: str) -> pl.Series:
    cells = records.columns.cells(name, "data")
    return read_values(cells, name, records.data.decimal or ".")["value"]

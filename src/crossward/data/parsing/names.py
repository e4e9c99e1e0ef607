"""Finding our columns among a table's own."""

import re
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache

import polars as pl

from crossward.errors import InputError, suggest

_WHEN = r"_?(date|time|datetime|date_time|dt|dttm|ts|at|on)$"
# Names under which exports hold the columns that a study would go wrong without.
LOOKALIKES = {
    "start": rf"(admi\w*|admsn|arrival|entry){_WHEN}",
    "end": rf"(separation|disch\w*|exit|departure|(^|_)(out|end|left|dis|dc)){_WHEN}"
    r"|(^|_)discharged?$|_end$",
    "death_time": rf"(death|died|deceased){_WHEN}|_of_death$|^dod$",
    "result_time": rf"(result(ed)?|report(ed)?|verif\w*|store|issued){_WHEN}|^(resulted|issued)$",
    "unit": r"(^|_)(units?|uom|unit_of_measure(ment)?)$|valueuom",
    "value": r"(^|_)(val|value|valuenum|result|reading|measurement)s?(_|$)",
}


def lookalikes(names: Iterable[str], ours: str) -> list[str]:
    return [name for name in names if re.search(LOOKALIKES[ours], header_key(name))]


def header_key(name: str) -> str:
    """Column names match whatever their letter case, and with spaces for underscores."""
    return "_".join(name.casefold().split())


def find_column(names: Iterable[str], wanted: str) -> str | None:
    return _by_key(tuple(names)).get(header_key(wanted))


@lru_cache(maxsize=32)
def _by_key(names: tuple[str, ...]) -> dict[str, str]:
    """A wide table is searched once for each of its columns."""
    return {header_key(name): name for name in reversed(names)}


def unit_column(names: Iterable[str], variable: str) -> str | None:
    """The column beside a variable that states its unit, as `crp_unit` does for `crp`."""
    keys = _by_key(tuple(names))
    return next(
        filter(
            None, (keys.get(f"{header_key(variable)}_{end}") for end in ("unit", "units", "uom"))
        ),
        None,
    )


def map_columns(
    table: pl.DataFrame,
    where: str,
    mapping: Mapping[str, str],
    ours: Iterable[str],
    needed: Container[str],
) -> dict[str, str]:
    """The table's own name for each of our columns that it has. A `needed` mapping must match."""
    found = {}
    for name in ours:
        theirs = find_column(table.columns, mapping.get(name, name))
        if theirs := theirs or find_column(table.columns, name):
            found[name] = theirs
        elif name in mapping and name in needed:
            raise InputError(
                f"{where} has no column {mapping[name]!r}, which `columns` gives for {name}. "
                f"{suggest(mapping[name], table.columns)}"
            )
    return found


def require_columns(found: Iterable[str], table: pl.DataFrame, where: str, *needed: str) -> None:
    for name in needed:
        if name not in found:
            raise InputError(
                f"{where} has no column {name!r}. Name yours in data.columns, as in "
                f"`columns: {{{name}: your_name}}`. {suggest(name, table.columns)}"
            )


def named(name: str, labels: Mapping[str, str]) -> str:
    """Its name for people, if the study's `labels` has one. A `code=level` keeps its level."""
    variable, mark, level = name.partition("=")
    if found := (name in labels and name) or find_column(labels, name):
        return labels[found]
    return (
        f"{labels[found]}{mark}{level}"
        if mark and (found := find_column(labels, variable))
        else name
    )

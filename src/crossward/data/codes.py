"""Naming event codes: the study's code map, and patterns."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import polars as pl

from crossward.data import dictionary
from crossward.data.parsing.files import read_table
from crossward.data.parsing.names import find_column
from crossward.data.settings import DataSettings
from crossward.errors import InputError

Test = Callable[[str, tuple[str, ...]], bool]


def is_named(code: str, patterns: tuple[str, ...]) -> bool:
    """In any letter case. A final `*` stands for any ending."""
    whole, starts = _parsed(patterns)
    return (code := code.lower()) in whole or code.startswith(starts)


@lru_cache(maxsize=1024)
def _parsed(patterns: tuple[str, ...]) -> tuple[set[str], tuple[str, ...]]:
    lower = {pattern.lower() for pattern in patterns}
    return lower, tuple(pattern[:-1] for pattern in lower if pattern.endswith("*"))


def matching(codes: pl.Series, patterns: Iterable[str], test: Test = is_named) -> list[str]:
    """The codes that the patterns name."""
    if not (patterns := tuple(patterns)):
        return []
    distinct = codes.unique().drop_nulls().cast(pl.String)
    return sorted(code for code in distinct.to_list() if test(code, patterns))


def is_coded(events: pl.DataFrame, patterns: Iterable[str]) -> pl.Expr:
    """True for those of the events whose code one of the patterns names."""
    return pl.col("code").is_in(matching(events["code"], patterns))


def is_billed(code: str, patterns: tuple[str, ...]) -> bool:
    """Whether they name it, with or without its table's prefix: `OBSERVATION//DRG`."""
    return is_named(code, patterns) or is_named(code.split("//", 1)[-1], patterns)


def code_map(data: DataSettings) -> tuple[dict[str, str], dict[str, str]]:
    """For each of the source's codes, in lower case: its new name, and its unit if the map has one."""
    if not isinstance(data.codes, Path):
        return {code.lower(): name for code, name in data.codes.items()}, {}
    table = read_table(data.codes, "code")
    code, name, unit = (find_column(table.columns, wanted) for wanted in ("code", "name", "unit"))
    if code is None or name is None or table[code].has_nulls() or table[name].has_nulls():
        raise InputError(
            f"data.codes: {data.codes} needs the columns code and name, with no blanks, and may "
            "have unit."
        )
    table = table.select(
        code=pl.col(code).cast(pl.String).str.to_lowercase(),
        name=pl.col(name).cast(pl.String),
        unit=pl.col(unit) if unit else None,
    ).unique()
    if len(twice := table.filter(pl.col("code").is_duplicated())["code"].sort()):
        raise InputError(f"data.codes: {data.codes} maps {twice[0]!r} in two ways. Keep one.")
    names, units = table.select("code", "name"), table.select("code", "unit").drop_nulls()
    return dict(names.rows()), dict(units.rows())


def only_codes(data: DataSettings) -> list[str]:
    """The patterns that `data.only` stands for."""
    named = dictionary.event_names() if "dictionary" in data.only else []
    return [name for name in data.only if name != "dictionary"] + named


def may_be_needed(codes: pl.Series, data: DataSettings) -> pl.Series:
    """Of a source's codes, before the study renames any. A blank is one that cannot be told yet."""
    needed = codes.is_in(matching(codes, [*only_codes(data), *code_map(data)[0]]))
    return needed.fill_null(True) | (codes == "")

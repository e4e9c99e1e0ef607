"""Learning the schema from the training data."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from crossward.data import dictionary
from crossward.data.arrays import CODES
from crossward.data.ledger import is_accepted, stop_unless_accepted
from crossward.data.parsing.cells import AS_DIGITS, NO_NUMBER, SEX_COLUMNS, SEXES, TRUTH
from crossward.data.parsing.units import conversion, spelling
from crossward.data.schema import (
    LEVEL,
    OPERAND,
    STATIC_PREFIX,
    Schema,
    Variable,
    is_standard,
    name_of,
    require_convertible,
)
from crossward.settings import MIN_CELL_COUNT, SMALL_SAMPLE

SEX_CODES = [STATIC_PREFIX + name for name in SEX_COLUMNS]
JUST_OUTSIDE, MOSTLY_OUTSIDE = 0.01, 0.2  # shares of a variable's values


def infer_schema(inputs: pl.DataFrame, subjects: pl.Series, accept: Sequence[str]) -> Schema:
    """`inputs` are as the files have them, with their `unit`. `subjects` has each row's subject."""
    inputs = inputs.with_columns(subject=subjects.gather(inputs["row"]))
    units = _units(inputs, accept)
    kinds = infer_kinds(inputs)
    codes = sorted(kinds.keys() | units.keys())
    return Schema(variables={c: Variable(**kinds.get(c, {}), **units.get(c, {})) for c in codes})


def infer_kinds(inputs: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """The fields of a Variable that do not concern units, for each code that is not rare."""
    value, category, subject = pl.col("value"), pl.col("category"), pl.col("subject")
    found = (
        inputs.group_by("code")
        .agg(
            subjects=subject.n_unique(),
            plain=(value.is_not_null() & category.is_null()).any(),
            coded=value.is_in(CODES).all(),
            blanks=(value.is_null() & category.is_null()).any(),
        )
        .filter((pl.col("subjects") >= MIN_CELL_COUNT) | pl.col("code").is_in(SEX_CODES))
    )
    coded = found.filter("coded", "plain")["code"]
    cells = (
        inputs.filter(
            category.is_not_null() | (pl.col("code").is_in(coded.implode()) & value.is_not_null())
        )
        .group_by("code", "value", "category")
        .agg(subject.n_unique())
        .select("code", LEVEL, value.is_not_null(), subject)
        .sort("code", "category")
    )
    levels: dict[str, list[tuple[str, bool, int]]] = defaultdict(list)
    for code, *cell in cells.iter_rows():
        levels[code].append(tuple(cell))
    return {
        code: _kind(code, levels[code], plain=plain, coded=coded)
        | {"may_be_blank": blanks or not plain}
        for code, _, plain, coded, blanks in found.iter_rows()
    }


def _kind(
    code: str, cells: list[tuple[str, bool, int]], *, plain: bool, coded: bool
) -> dict[str, Any]:
    """`cells` has each level, whether it reads as a number, and how many subjects have it."""
    numbers = {level for level, is_number, _ in cells if is_number}
    words = {level for level, is_number, _ in cells if not is_number} - {*NO_NUMBER}
    truths = words & TRUTH.keys()
    only_truths = not numbers and bool(words) and words == truths
    is_flag = (plain and coded and numbers <= {"0", "1"}) or only_truths
    # 1 and 2, or -1 and 1, are codes. 2 and 5 may be doses.
    is_pair = plain and coded and len(numbers) == 2 and np.ptp([float(n) for n in numbers]) <= 2
    if is_flag or is_pair:
        kind, spellings = "binary", AS_DIGITS if is_flag else {}
    elif plain or len(numbers) >= SMALL_SAMPLE:
        kind, spellings = "number", {}
    else:
        kind, spellings = "category", SEXES if name_of(code).lower() in SEX_COLUMNS else {}
    counts = Counter[str]()
    for level, is_number, subjects in cells:
        if kind == "category" or (level not in NO_NUMBER and (kind == "binary" or not is_number)):
            counts[spellings.get(level, level)] += subjects
    pair = ("0", "1") if is_flag else numbers
    if kind == "binary" and not truths and min(counts[level] for level in pair) < MIN_CELL_COUNT:
        # Too few have one code to tell a flag from a count. Its words are still read as numbers.
        return {"kind": kind, "spellings": spellings}
    closed = all(n >= MIN_CELL_COUNT or (is_flag and level in "01") for level, n in counts.items())
    shares = {level: round(n / counts.total(), 2) for level, n in sorted(counts.items())}
    common = [level for level, n in counts.items() if n >= MIN_CELL_COUNT]
    levels = {"0": 0.0, "1": 0.0} if is_flag else {}
    levels |= {level: shares[level] for level in sorted(common)}
    return {
        "kind": kind,
        "spellings": (synonyms(code, common) if kind == "category" else {}) | spellings,
        "levels": levels if closed or OPERAND in code else None,
        "has_rare_levels": not closed,
    }


def synonyms(code: str, known: Collection[str]) -> dict[str, str]:
    """For a category with these levels, the one that each other spelling of a sex or a truth means."""
    meanings: dict[str, Any] = {}
    if name_of(code).lower() in SEX_COLUMNS:
        meanings = SEXES
    elif {TRUTH.get(level) for level in known} >= {True, False}:
        meanings = TRUTH
    levels = {meanings[level]: level for level in sorted(known) if level in meanings}
    return {w: levels[m] for w, m in meanings.items() if m in levels and w not in known}


def _units(inputs: pl.DataFrame, accept: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The fields of a Variable that concern units, for each code that states one or is a known test."""
    valued = inputs.drop_nulls("value")
    counts = valued.group_by("code", "unit").agg(pl.col("subject").n_unique())
    stated: dict[str, Counter[str]] = defaultdict(Counter)
    for code, unit, subjects in counts.sort("code", "unit").iter_rows():
        stated[code][unit if unit and spelling(unit) else ""] += subjects
    known = [code for code in stated if dictionary.entry(name_of(code))]
    values = valued.filter(pl.col("code").is_in(known)).partition_by("code", as_dict=True)
    found = {
        code: _unit(name_of(code), units, values.get((code,)), accept)
        for code, units in stated.items()
    }
    return {code: fields for code, fields in found.items() if fields}


def _unit(
    name: str, subjects: Counter[str], values: pl.DataFrame | None, accept: Sequence[str]
) -> dict[str, Any]:
    """`values` are given for a variable in the dictionary."""
    entry, unstated = dictionary.entry(name), ""
    stated = [unit for unit, _ in subjects.most_common() if unit]
    if entry and values is not None and subjects[""]:
        bare = values.filter(~pl.col("unit").is_in(stated).fill_null(False))["value"]
        likely = entry.likely_unit(float(np.median(bare))) or ""
        # A few values cannot show their unit, unless other rows state that very one.
        is_also_stated = any(conversion(name, unit, likely) == (1, 0) for unit in stated)
        if is_also_stated or subjects[""] >= (SMALL_SAMPLE if stated else MIN_CELL_COUNT):
            unstated = likely
    if entry:  # of two that are as common, the dictionary's
        stated.sort(
            key=lambda unit: (-subjects[unit], conversion(name, unit, entry.unit) != (1, 0))
        )
    # Units that convert into one another are counted under the commonest, or the dictionary's.
    targets = Counter({entry.unit: np.inf} if entry and stated and is_standard(name) else {})
    for unit in stated:
        target = next((target for target in targets if conversion(name, unit, target)), unit)
        targets[target] += subjects[unit]
    main, *others = [unit for unit, _ in targets.most_common()] or [unstated]
    if not main:
        return {}
    for unit in others if is_standard(name) else ():
        require_convertible(name, unit, main, accept)
    fields: dict[str, Any] = {"unit": main, "other_units": others}
    if conversion(name, unstated, main):
        fields["unstated"] = unstated
    if entry and values is not None and not is_accepted(name, accept):
        converted = []
        for (unit,), own in values.partition_by("unit", as_dict=True).items():
            source = unit if unit in stated else fields.get("unstated", "")
            if found := conversion(name, source, main):
                factor, offset = found
                converted.append(own["value"].to_numpy() * factor + offset)
        limits = entry.in_unit(entry.possible, main)
        if limits and converted:
            fields["possible"] = _limits(
                name, np.concatenate(converted), limits, main if stated else ""
            )
    return fields


def _limits(
    name: str, values: np.ndarray, limits: tuple[float, float], stated: str
) -> tuple[float, float] | None:
    """The dictionary's limits, unless the values run on past them, as an age in months does."""
    low, high = limits
    outside = (values < low) | (values > high)
    near = outside & (values <= 2 * high) & (values >= min(low / 2, low - (high - low) / 10))
    many_far = (outside & ~near).mean() > MOSTLY_OUTSIDE and outside.sum() >= MIN_CELL_COUNT
    if stated and is_standard(name) and many_far:
        stop_unless_accepted(
            name,
            f"{name!r} is stated in {stated} or converted to it, but many of its values are "
            f"impossible in that unit, where it lies between {low:g} and {high:g}",
            "Mend the stated unit, or list what stands for a missing value in data.missing.",
            (),
        )
    runs_on = near.mean() > JUST_OUTSIDE and len(np.unique(values[near])) > 2
    return None if runs_on else limits

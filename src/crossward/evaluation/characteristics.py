"""Who the patients were: each one's inputs at their first prediction, summarised by site."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.subgroups import BLANK, PREFIX
from crossward.data.parsing.names import header_key
from crossward.data.schema import IS_STATIC, LEVEL, STATIC_PREFIX, Variable, name_of
from crossward.evaluation.shapes import Characteristic, Characteristics
from crossward.settings import MIN_CELL_COUNT

MOST_STATIC, MOST_EVENTS, MOST_LEVELS = 100, 40, 10
FEWEST = 2 * MIN_CELL_COUNT  # subjects at a site, or with a number, for its quartiles to be shown
MISSING, OTHER, RECORDED = "(missing)", "(other)", "recorded"


def characteristics(cohort: Cohort) -> Characteristics:
    marked = cohort.examples.rows.select(
        "site", first=LABELLED & pl.struct("subject", LABELLED).is_first_distinct()
    )
    counted = marked.select(pl.col("first") & (pl.sum("first").over("site") >= FEWEST)).to_series()
    examples = cohort.examples.filter(counted)
    if not len(examples):
        return Characteristics(subjects={}, rows=[])
    names, site = np.unique(examples.rows["site"].to_numpy(), return_inverse=True)
    rows: list[Characteristic] = []
    for variable, unit, cells in _variables(examples, cohort):
        found: list[Any] = (
            [(None, _quartiles(cells.to_numpy(), site))] if cells.dtype.is_float() else []
        )
        levels = (
            pl.select(pl.when(cells.is_not_null()).then(pl.lit(""))).to_series() if found else cells
        )
        found += _levels(levels, site)
        rows += [
            Characteristic(
                variable=variable,
                unit=unit,
                level=level,
                cells=dict(zip([*names, ""], own, strict=True)),
            )
            for level, own in found
            if level != ""
        ]
    sizes = [*np.bincount(site).tolist(), len(site)]
    return Characteristics(subjects=dict(zip([*names, ""], sizes, strict=True)), rows=rows)


def _variables(examples: Examples, cohort: Cohort) -> Iterator[tuple[str, str, pl.Series]]:
    """The static inputs, the subgroups, and the last value of the commonest events."""
    counts = (
        cohort.sample.last_rows()
        .inputs.group_by("code")
        .agg(pl.col("row").n_unique())
        .sort("row", "code", descending=[True, False])
    )
    static, events = (
        counts.filter(IS_STATIC)["code"].head(MOST_STATIC).sort(),
        counts.remove(IS_STATIC)["code"].head(MOST_EVENTS),
    )
    parts, first = [], 0
    for part in examples.parts():
        own = part.inputs.filter(pl.col("code").is_in([*static, *events])).group_by("code", "row")
        parts.append(
            own.agg(
                value=pl.col("value").drop_nulls().last(), level=LEVEL.drop_nulls().last()
            ).with_columns(pl.col("row") + first)
        )
        first += len(part)
    by_code = pl.concat(parts).partition_by("code", as_dict=True)

    def cells(code: str) -> tuple[str, str, pl.Series]:
        own, variable = by_code[code,], cohort.schema.variables.get(code, Variable())
        is_number = variable.kind == "number" and own["value"].count()
        found = (
            own["value"]
            if is_number
            else own["level"]
            if own["level"].count()
            else own["code"].replace(code, RECORDED)
        )
        absent = None if is_number or own["level"].count() else ""
        whole = pl.repeat(absent, len(examples), dtype=found.dtype, eager=True).scatter(
            own["row"], found
        )
        return name_of(code), variable.unit, whole

    def common(codes: pl.Series) -> Iterator[tuple[str, str, pl.Series]]:
        return (cells(c) for c in codes if (c,) in by_code and by_code[c,].height >= MIN_CELL_COUNT)

    yield from common(static)
    for column in examples.rows.select(pl.selectors.starts_with(PREFIX)):
        if STATIC_PREFIX + header_key(name := column.name.removeprefix(PREFIX)) not in static:
            yield name, "", column.replace(BLANK, None)
    yield from common(events)


def _quartiles(x: np.ndarray, site: np.ndarray) -> list[dict[str, float]]:
    known, sites = ~np.isnan(x), site.max() + 1
    x, site = x[known], site[known]
    sizes = np.bincount(site, minlength=sites)
    sums = np.stack([np.bincount(site, (x - x.mean()) ** power, sites) for power in range(3)])
    parts = [*np.split(x[site.argsort(kind="stable")], sizes.cumsum()[:-1]), x]
    return [
        dict(
            zip(
                ("lower", "median", "upper"),
                np.quantile(own, [0.25, 0.5, 0.75]).tolist(),
                strict=True,
            )
        )
        | {"smd": smd}
        if len(own) >= FEWEST
        else {}
        for own, smd in zip(parts, _differences(sums, sums.sum(1, keepdims=True)), strict=True)
    ]


def _levels(cells: pl.Series, site: np.ndarray) -> Iterator[tuple[str, list[dict[str, float]]]]:
    """Shares are of all the site's subjects, so they add up to 1 with the missing."""
    counts = (
        cells.drop_nulls()
        .rename("level")
        .value_counts()
        .sort("count", "level", descending=[True, False])
    )
    levels = (
        counts.filter(pl.col("count") >= MIN_CELL_COUNT)["level"].head(MOST_LEVELS).sort().to_list()
    )
    listed = cells.replace_strict(
        levels, range(len(levels)), default=len(levels), return_dtype=pl.Int32
    )
    number = np.where(cells.is_null(), len(levels) + 1, listed.fill_null(0))
    tally = np.zeros((len(levels) + 2, site.max() + 1), int)
    np.add.at(tally, (number, site), 1)
    table = np.column_stack([tally, tally.sum(1)])
    safe, sizes = safe_counts(table), table.sum(0)
    for level, exact, own in zip([*levels, OTHER, MISSING], table, safe, strict=True):
        if exact[-1]:
            sums = np.array([sizes, own, own])
            found = zip(
                own.tolist(),
                (own / sizes).clip(0, 1),
                _differences(sums[:, :-1], sums[:, -1:]),
                strict=True,
            )
            is_rounded = safe is not table
            yield (
                level,
                [
                    {}
                    if np.isnan(count)
                    else {"count": int(count), "share": share, "smd": smd, "rounded": is_rounded}
                    for count, share, smd in found
                ],
            )


def safe_counts(table: np.ndarray) -> np.ndarray:
    """If any count is small, all are rounded to ten and the lowest hidden, so that no sum reveals it."""
    if not ((table > 0) & (table < MIN_CELL_COUNT)).any():
        return table
    return np.where(table < MIN_CELL_COUNT, np.nan, (table + 5) // 10 * 10)


def _differences(own: np.ndarray, whole: np.ndarray) -> list[float]:
    """Each site's standardised mean difference from the others together, and then NaN for all.

    Both have the count, the sum and the sum of squares.
    """
    rest = whole - own
    with np.errstate(invalid="ignore", divide="ignore"):
        means = [sums[1] / sums[0] for sums in (own, rest)]
        variance = (
            sum(sums[2] / sums[0] - mean**2 for sums, mean in zip((own, rest), means, strict=True))
            / 2
        )
        found = (means[0] - means[1]) / np.sqrt(
            np.where(variance > 1e-12 * whole[2] / whole[0], variance, np.nan)
        )
    return [*np.where(rest[0] >= FEWEST, found, np.nan).tolist(), np.nan]

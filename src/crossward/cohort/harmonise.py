"""Bringing each code's values into one unit."""

import logging
from collections.abc import Mapping

import polars as pl

from crossward.cohort.examples import INPUT_SCHEMA
from crossward.errors import quoted
from crossward.sources import dictionary
from crossward.sources.units import conversion, spelling

log = logging.getLogger(__name__)


def unit_counts(inputs: pl.DataFrame) -> pl.DataFrame:
    return (
        inputs.drop_nulls(["unit", "value"]).group_by("code", "unit").len().cast({"len": pl.Int64})
    )


def usual_units(counts: pl.DataFrame) -> dict[str, str]:
    """The dictionary's unit for each code, or else the one that is most often stated."""
    counts = counts.with_columns(unit=pl.Series(map(spelling, counts["unit"]), dtype=pl.String))
    ranked = (
        counts.filter(pl.col("unit") != "")
        .group_by("code", "unit")
        .sum()
        .sort("code", "len", "unit")
    )
    usual, standard = dict(ranked.select("code", "unit").iter_rows()), dictionary.units()
    return {
        code: standard[code]
        if standard.get(code) and conversion(code, unit, standard[code])
        else unit
        for code, unit in usual.items()
    }


def harmonise(inputs: pl.DataFrame, units: Mapping[str, str]) -> pl.DataFrame:
    """Convert stated units to `units`, and sort. What cannot be converted becomes another code."""
    changes, apart = [], []
    for code, unit in inputs.drop_nulls(["unit", "value"]).select("code", "unit").unique().rows():
        if found := conversion(code, unit, units.get(code, unit)):
            if found != (1, 0):
                changes.append((code, unit, code, *found))
        else:
            apart.append(f"{code} [{spelling(unit)}]")
            changes.append((code, unit, apart[-1], 1.0, 0.0))
    if apart:
        log.warning(
            f"Some values cannot be converted to their code's usual unit, so they count as "
            f"separate variables: {quoted(sorted(set(apart)))}."
        )
    if changes:
        table = pl.DataFrame(changes, ["code", "unit", "new", "factor", "offset"], orient="row")
        converted = pl.col("value") * pl.col("factor") + pl.col("offset")
        inputs = inputs.join(table, on=["code", "unit"], how="left").with_columns(
            code=pl.coalesce("new", "code"),
            # Rounded so that 98.6 F is exactly 37 C, since ties matter to a quantile.
            value=pl.when(pl.col("factor") != 1)
            .then(converted.round_sig_figs(10))
            .otherwise("value"),
        )
    # Numbers sort much faster than text.
    codes = inputs["code"].unique().sort()
    key = (
        pl.col("row").cast(pl.UInt64) * len(codes)
        + pl.col("code").cast(pl.Enum(codes)).to_physical()
    )
    order = [key, -pl.col("hours"), "value", *(["category"] if inputs["category"].count() else [])]
    return inputs.select(INPUT_SCHEMA.names()).sort(order)

"""Bringing each code's values into one unit."""

import logging
from collections.abc import Mapping

import polars as pl

from crossward.cohort.examples import INPUT_SCHEMA
from crossward.errors import quoted
from crossward.sources.units import conversion, spelling

log = logging.getLogger(__name__)


def usual_units(inputs: pl.DataFrame) -> dict[str, str]:
    """The unit that is most often stated for each code."""
    counts = inputs.drop_nulls(["unit", "value"]).group_by("code", "unit").len()
    counts = counts.with_columns(unit=pl.Series(map(spelling, counts["unit"]), dtype=pl.String))
    ranked = counts.group_by("code", "unit").sum().sort("code", "len", "unit")
    return dict(ranked.select("code", "unit").iter_rows())


def harmonise(inputs: pl.DataFrame, units: Mapping[str, str]) -> pl.DataFrame:
    """Convert stated units to `units`, and sort. What cannot be converted becomes another code."""
    changes, apart = [], []
    for code, unit in inputs.drop_nulls(["unit", "value"]).select("code", "unit").unique().rows():
        if found := conversion(code, unit, units.get(code, unit)):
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
    return inputs.select(INPUT_SCHEMA.names()).sort(
        "row", "code", "hours", "value", "category", descending=[False, False, True, False, False]
    )

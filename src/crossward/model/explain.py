"""Each variable's part in a risk: that of its values, and that of its being measured at all.

Parts count from the average training stay. `raw_parts` and what is made from them are in the
predictor's log odds, which for a blend include its members' calibration. Times the slope of
the model's calibrator, they are parts of the final risk's log odds, and only those are shown.
Where an outcome has several logits, its `directions` say which sums of them are explained.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.fitting.predictors import Calibrated
from crossward.preprocessing.vocabulary import Vocabulary

ROWS_AT_ONCE = 2000
MOST_SHOWN = 5
CONTRIBUTIONS = pl.List(
    pl.Struct({"variable": pl.String, "through": pl.String, "log_odds": pl.Float64})
)


def raw_parts(
    predictor: Calibrated, vocabulary: Vocabulary, examples: Examples, direction: np.ndarray
) -> pl.DataFrame:
    """Row, variable, present, always, value and total, from the method's own reference point."""
    variable = _variable(vocabulary)
    is_category = pl.col("code") != variable
    both = pl.col("value") + pl.col("measured")
    parts = (
        predictor.predictor.attribute(examples, direction)
        .with_columns(
            variable=variable, value=pl.when(is_category).then(both).otherwise("value"), total=both
        )
        .drop_nulls("variable")
        .select("row", "variable", "value", "total", present=False)
    )
    codes = pl.concat(
        [
            examples.timeline.one_each(vocabulary.named(examples), "code").select("row", "code"),
            vocabulary.usable(examples).select("row", code="modality"),
        ]
    )
    present = codes.select("row", variable=variable, value=0.0, total=0.0, present=True)
    return (
        pl.concat([parts, present.drop_nulls()])
        .group_by("row", "variable")
        .agg(pl.sum("value", "total"), pl.any("present"))
        .with_columns(always=pl.col("variable").is_in(vocabulary.always_given))
    )


def usual_parts(raw: pl.DataFrame, rows: int) -> pl.DataFrame:
    """The means that `centred` counts from."""
    return raw.group_by("variable").agg(
        usual_value=pl.col("value").filter("present").mean().fill_null(0),
        usual_total=pl.sum("total") / rows,
    )


def centred(raw: pl.DataFrame, usual: pl.DataFrame, rows: int) -> pl.DataFrame:
    """Row, variable, values and measuring. They add up to the log odds less their training mean."""
    every = pl.int_range(rows, dtype=pl.UInt32, eager=True).to_frame("row")
    counts = usual.filter(pl.col("usual_total") != 0).select("variable").join(every, how="cross")
    # That an input which everyone has is there can tell nothing, so all its part is that of its value.
    whole = pl.col("total") - pl.col("usual_total")
    values = pl.col("present") * pl.when("always").then(whole).otherwise(
        pl.col("value") - pl.col("usual_value")
    )
    return (
        raw.join(counts, on=["row", "variable"], how="full", coalesce=True)
        .join(usual, on="variable", how="left")
        .with_columns(pl.selectors.float().fill_null(0), pl.col("present").fill_null(False))
        .select(
            "row",
            "variable",
            values=values,
            measuring=whole - values,
        )
    )


def spreads(parts: pl.DataFrame, rows: int) -> pl.DataFrame:
    """For each variable: the mean, mean size and SD of each part, and the SD of their sum."""
    parts = parts.with_columns(both=pl.col("values") + pl.col("measuring"))
    columns = pl.col("values", "measuring", "both")
    return parts.group_by("variable").agg(
        (columns.sum() / rows).name.suffix("_mean"),
        (columns.abs().sum() / rows).name.suffix("_size"),
        ((columns**2).sum() / rows - (columns.sum() / rows) ** 2).clip(0).sqrt().name.suffix("_sd"),
    )


def main_contributions(
    predictor: Calibrated,
    vocabulary: Vocabulary,
    usual: pl.DataFrame,
    examples: Examples,
    direction: np.ndarray,
) -> pl.Series:
    """For each row, its largest parts, in log odds of the calibrated risk."""
    found = [pl.Series(dtype=CONTRIBUTIONS)]
    for batch in _batches(examples):
        largest = (
            centred(raw_parts(predictor, vocabulary, batch, direction), usual, len(batch))
            .unpivot(index=["row", "variable"], variable_name="through", value_name="log_odds")
            .filter(pl.col("log_odds").abs() > 1e-6)
            .with_columns(
                pl.col("variable").str.strip_prefix(STATIC_PREFIX),
                pl.col("log_odds") * predictor.calibrator.along(direction).slope,
            )
            .sort(-pl.col("log_odds").abs().round(5), "variable", "through")
            .group_by("row")
            .agg(main=pl.struct("variable", "through", "log_odds").head(MOST_SHOWN))
        )
        rows = batch.rows.select(row=pl.int_range(pl.len(), dtype=pl.UInt32))
        found.append(
            rows.join(largest, on="row", how="left", maintain_order="left")["main"].fill_null([])
        )
    return pl.concat(found)


def _batches(examples: Examples) -> Iterator[Examples]:
    for start in range(0, len(examples), ROWS_AT_ONCE):
        yield examples.slice(start, ROWS_AT_ONCE)


def _variable(vocabulary: Vocabulary) -> pl.Expr:
    names = dict(zip(vocabulary.codes, vocabulary.variables, strict=True))
    names |= {name: name for name in (*vocabulary.variables, *vocabulary.modalities)}
    return pl.col("code").replace_strict(names, default=None, return_dtype=pl.String)

"""Inputs that almost equal the label."""

import polars as pl

from crossward.cohort.examples import Examples

SUSPECT_AUROC = 0.9
FEWEST_OF_A_CLASS = 10
FEWEST_OF_A_CATEGORY = 10


def likely_leaks(examples: Examples) -> dict[str, float]:
    """Each input whose last value, category or mere presence has an AUROC of 0.9 or more."""
    label = examples.rows["label"].cast(pl.Float64)
    positives = float(label.sum())
    negatives = label.count() - positives
    if min(positives, negatives) < FEWEST_OF_A_CLASS:
        return {}
    inputs = examples.inputs
    last = inputs.filter(
        (pl.col("row").ne_missing(pl.col("row").shift(-1)))
        | pl.col("code").ne_missing(pl.col("code").shift(-1))
    )
    last = last.with_columns(label=label.gather(last["row"])).drop_nulls("label")
    y, level = pl.col("label"), ("code", "value", "category")
    common = pl.len().over(level) >= FEWEST_OF_A_CATEGORY
    rate = pl.when(common).then(y.mean().over(level)).otherwise(positives / label.count())
    readings = [pl.col("value").fill_null(float("-inf")), rate]

    found: dict[str, float] = {}
    for reading in readings:
        sums = (
            last.with_columns(rank=reading)
            .with_columns(rank=pl.col("rank").rank().over("code"))
            .group_by("code")
            .agg(p=y.sum(), n=(1 - y).sum(), ranks=(pl.col("rank") * y).sum())
        )
        p, n = pl.col("p"), pl.col("n")
        wins = pl.col("ranks") - p * (p + 1) / 2
        # The order may run either way, and stays without the input may go at either end.
        present = pl.max_horizontal(wins, p * n - wins)
        across = pl.max_horizontal(p * (negatives - n), n * (positives - p))
        absent = (positives - p) * (negatives - n) / 2
        scores = sums.select("code", auroc=(present + across + absent) / (positives * negatives))
        for code, auroc in scores.filter(pl.col("auroc") >= SUSPECT_AUROC).iter_rows():
            found[code] = max(auroc, found.get(code, 0))
    return dict(sorted(found.items()))

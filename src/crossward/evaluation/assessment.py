"""Everything that `run` and `evaluate` both report about predictions.

The rows have method, seed, held_out, split, fold (the site as it is reported), subject, label, risk
and any subgroup columns.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from crossward.evaluation.counts import describe_sites
from crossward.evaluation.detail import in_detail, usual_thresholds
from crossward.evaluation.scoring import Scores


def assess(
    predictions: pl.DataFrame, cohort: pl.DataFrame, thresholds: Sequence[float], seed: int
) -> dict[str, Any]:
    """`cohort` has each patient's rows once, however many fits scored them."""
    sites = describe_sites(cohort)
    scores = Scores(predictions, [name for name, site in sites.items() if site["counted"]], seed)
    split = "external" if scores.sites["external"] else "internal"
    thresholds = sorted(set(thresholds)) or usual_thresholds(cohort["label"].to_numpy().mean())
    return {
        "sites": sites,
        "scores": scores.by_method(),
        "differences": scores.differences(),
        "detail": {
            method: in_detail(_first_fit(rows), thresholds)
            for (method,), rows in predictions.filter(split=split).group_by(
                "method", maintain_order=True
            )
        },
    }


def _first_fit(rows: pl.DataFrame) -> pl.DataFrame:
    """Several fits can score the same patients, who must count once in an interval."""
    rows = rows.filter(pl.col("seed") == pl.col("seed").first())
    return rows.filter(pl.col("held_out") == pl.col("held_out").first().over("fold"))

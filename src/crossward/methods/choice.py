"""Choosing among methods and their blends, from predictions for sites that they did not see."""

import itertools
from typing import Any

import numpy as np
import polars as pl

from crossward.metrics.concordance import concordance
from crossward.metrics.estimates import Subjects
from crossward.metrics.recalibration import Line, fit_calibration

SIMPLEST_FIRST = ("logistic", "boosted_trees", "supervised")  # then the rest, then blends by size
MOST_BLENDED = 4
# A shortfall in AUROC is noise if it is within one standard error, but never if it is beyond this.
LARGEST_NOISE = 0.003
SITE_SPREAD = 0.3  # a guess at the SD of sites' intercepts, which limits what one site can show


def choose(rows: pl.DataFrame, methods: list[str]) -> dict[str, Any]:
    """`rows` has inner_fold, trained (its share of rows), site, subject, label, and log odds by method."""
    subjects, label = Subjects(rows["subject"].to_numpy()), rows["label"].to_numpy()
    site, fold = rows["site"].rank("dense").to_numpy(), rows["inner_fold"].to_numpy()
    folds = [np.flatnonzero(fold == number) for number in np.unique(fold)]
    # A fold says more if it has more outcomes, and if its fits had most of the rows to learn from.
    weights = np.array([label[own].sum() * rows["trained"][int(own[0])] for own in folds])

    def scored(option: tuple[str, ...]) -> tuple[float, np.ndarray]:
        logits, value, influence = blended(rows, option), 0.0, np.zeros(len(label))
        for own, weight in zip(folds, weights / weights.sum(), strict=True):
            auroc, influence[own] = concordance(label[own], logits[own], site[own])
            value, influence[own] = (
                value + weight * np.nan_to_num(auroc, nan=0.5),
                weight * influence[own],
            )
        return float(value), influence

    simple = sorted(
        methods,
        key=lambda m: SIMPLEST_FIRST.index(m) if m in SIMPLEST_FIRST else len(SIMPLEST_FIRST),
    )
    options: dict[tuple[str, ...], tuple[float, np.ndarray]] = {(m,): scored((m,)) for m in simple}
    strongest = sorted(simple, key=lambda m: -options[m,][0])[:MOST_BLENDED]
    for size in range(2, len(strongest) + 1):
        options |= {
            o: scored(o) for o in itertools.combinations(sorted(strongest, key=simple.index), size)
        }
    best = max(options, key=lambda option: options[option][0])

    def close(option: tuple[str, ...]) -> bool:
        (value, influence), (top, its_influence) = options[option], options[best]
        return top - value <= min(subjects.error(influence - its_influence), LARGEST_NOISE)

    chosen = next(filter(close, options))
    if len(chosen) > 1:  # among blends of one size, none is simpler
        chosen = max((o for o in options if len(o) == len(chosen)), key=lambda o: options[o][0])
    return {
        "chosen": list(chosen),
        "best": list(best),
        "auroc": options[chosen][0],
        "best_auroc": options[best][0],
        "candidates": {method: options[method,][0] for method in methods},
    }


def blended(rows: pl.DataFrame, methods: tuple[str, ...] | list[str]) -> np.ndarray:
    return rows.select(methods).to_numpy().mean(1)


def unseen_calibration(rows: pl.DataFrame, chosen: list[str], *, by_site: bool) -> Line:
    """For a typical new site: a large one counts for little more than a small one."""
    outcomes = pl.min_horizontal(pl.sum("label"), (1 - pl.col("label")).sum()).over(
        "site", "inner_fold"
    )
    weight = rows.select(1 / (1 + outcomes * SITE_SPREAD**2 * by_site)).to_series().to_numpy()
    return fit_calibration(blended(rows, chosen), rows["label"].to_numpy(), weight)

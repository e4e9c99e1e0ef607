"""Which way each input moves a prediction, in words for the model card."""

from collections import defaultdict

import numpy as np
import polars as pl
import scipy

from crossward.cohort.examples import Examples
from crossward.preprocessing.terms import SUMMARIES, readings_by_code
from crossward.preprocessing.vocabulary import Vocabulary
from crossward.settings import MIN_CELL_COUNT

STEADY = 0.7  # a rank correlation between a value and its part
NEGLIGIBLE = 0.01  # of the largest variable's SD


def directions(parts: pl.DataFrame, examples: Examples, vocabulary: Vocabulary) -> dict[str, str]:
    """By variable, from the examples' `raw_parts`."""
    by_variable, totals = parts.partition_by("variable", as_dict=True), {}
    for (variable,), own in by_variable.items():
        totals[variable] = np.stack(
            [np.bincount(own["row"], own[n], len(examples)) for n in ("value", "total")]
        )
    smallest = NEGLIGIBLE * max((own[1].std() for own in totals.values()), default=0)
    found, levels = {}, defaultdict[str, dict[str, float]](dict)
    for code, reading in readings_by_code(examples, vocabulary):
        variable, _, level = (code, "", "") if code in totals else code.partition("=")
        if variable not in totals or len(row := reading.row) < MIN_CELL_COUNT:
            continue
        value, total = totals[variable]
        if code in vocabulary.scale_of:
            x = reading.values[:, SUMMARIES.index("mean")]
            x, part = x[known := ~np.isnan(x)], value[row][known]
            if len(x) >= MIN_CELL_COUNT and np.ptp(x):
                found[variable] = _trend(x, part) if part.std() > smallest else "little effect"
        elif level:
            levels[variable][level] = total[row].mean()
        elif abs(change := total[row].mean() - total.mean()) > smallest:
            found[variable] = f"{'rises' if change > 0 else 'falls'} if it is recorded"
    for variable, means in levels.items():
        lowest, *_, highest = sorted([*means, *means], key=means.__getitem__)
        is_flat = means[highest] - means[lowest] <= smallest
        if len(means) > 1:
            found.setdefault(
                variable,
                "little effect" if is_flat else f"highest for {highest}, lowest for {lowest}",
            )
    return found


def _trend(x: np.ndarray, part: np.ndarray) -> str:
    correlation = scipy.stats.spearmanr(x, part).statistic
    if len(np.unique(x)) == 2:
        return f"higher for {x.max() if correlation > 0 else x.min():g}"
    if abs(correlation) < STEADY:
        return "no single direction"
    return f"{'rises' if correlation > 0 else 'falls'} as it rises"

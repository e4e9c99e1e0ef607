"""How each subgroup's figures differ from those of the largest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

from crossward.evaluation.shapes import Disparity
from crossward.metrics.estimates import Estimate

RATIOS = ("observed_over_expected", "mae")
# A smaller difference, or log ratio, is not worth a word however certain it is.
SMALLEST = {
    "auroc": 0.02,
    "observed_over_expected": 0.1,
    "sensitivity": 0.05,
    "mae": 0.1,
    "mean_error": 0.0,
}


def disparities(subgroups: dict[str, dict[str, Any]]) -> list[Disparity]:
    """Intervals are by Newcombe's method of squaring and adding. Noise allows for all the comparisons."""
    pairs = []
    for column, levels in subgroups.items():
        figures = {level: dict(_figures(own)) for level, own in levels.items() if own}
        largest = max(figures, key=lambda level: levels[level]["rows"] or 0, default="")
        pairs += [
            (column, level, largest, name, own[name], figures[largest][name])
            for level, own in figures.items()
            for name in own
            if level != largest and name in figures[largest]
        ]
    found, strictness = [], ndtri(0.025 / max(len(pairs), 1)) / ndtri(0.025)
    for column, level, reference, name, first, second in pairs:
        to, back = (np.log, np.exp) if name in RATIOS else (np.positive, np.positive)
        (a, a_low, a_high), (b, b_low, b_high) = (
            to([e["value"], e["low"], e["high"]]) for e in (first, second)
        )
        gap, down, up = a - b, np.hypot(a - a_low, b_high - b), np.hypot(a_high - a, b - b_low)
        value, low, high = back([gap, gap - down, gap + up]).tolist()
        is_clear = abs(gap) > max(SMALLEST[name], strictness * (down if gap > 0 else up))
        found.append(
            Disparity(
                column=column,
                level=level,
                reference=reference,
                figure=name,
                value=value,
                low=low,
                high=high,
                exceeds_noise=bool(is_clear),
            )
        )
    return found


def _figures(subgroup: dict[str, Any]) -> Iterator[tuple[str, Estimate]]:
    """Sensitivity is at the lowest threshold."""
    alerts = next((row["figures"] for row in subgroup["thresholds"]), None) or {}
    for name in SMALLEST:
        found = subgroup.get(name) or alerts.get(name)
        if (
            found
            and np.isfinite([found["low"], found["high"]]).all()
            and (name not in RATIOS or found["low"] > 0)
        ):
            yield name, found

"""The AUROC among patients of the same site, with DeLong's error."""

import numpy as np
from scipy.special import logit

from crossward.metrics.bootstrap import small_sample_interval
from crossward.metrics.estimates import UNDEFINED, Estimate, Subjects, estimate
from crossward.settings import SMALL


def concordance(label: np.ndarray, risk: np.ndarray, site: np.ndarray) -> tuple[float, np.ndarray]:
    """The sites' AUROCs weighted by their outcomes, and each row's influence on that."""
    order = np.argsort(site, kind="stable")
    placed, influence = np.zeros(len(label)), np.zeros(len(label))
    counted = np.zeros(len(label), dtype=bool)
    for rows in np.split(order, np.unique(site[order], return_index=True)[1][1:]):
        ill, well = rows[label[rows] == 1], rows[label[rows] == 0]
        if len(ill) and len(well):
            counted[ill], placed[ill] = True, _share_below(risk[well], risk[ill])
            outranked = 1 - _share_below(risk[ill], risk[well])
            influence[well] = (outranked - outranked.mean()) * len(ill) / len(well)
    if not counted.any():
        return np.nan, influence
    value = float(placed[counted].mean())
    return value, (influence + counted * (placed - value)) / counted.sum()


def auroc(label: np.ndarray, risk: np.ndarray, site: np.ndarray, subjects: Subjects) -> Estimate:
    value, influence = concordance(label, risk, site)
    if np.isnan(value):
        return UNDEFINED
    counts = subjects.having(label == 1), subjects.having(label == 0)
    found = UNDEFINED | {"value": value}
    if 0 < value < 1:
        error = subjects.error(influence) / (value * (1 - value))
        found = estimate(logit(value), error, min(counts) - 1, "logit")
    if min(counts) < SMALL or value in (0, 1):
        low, high = small_sample_interval(value, *counts)
        found |= {"low": np.fmin(low, found["low"]), "high": np.fmax(high, found["high"])}
    return found


def _share_below(others: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Ties count half."""
    others = np.sort(others)
    return (others.searchsorted(risk) + others.searchsorted(risk, "right")) / (2 * len(others))

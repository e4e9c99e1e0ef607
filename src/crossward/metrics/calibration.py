"""Bringing risks into line with outcomes, and showing how far apart they are."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import binomtest

from crossward.metrics.scores import risk_bins
from crossward.settings import FEW

# Prior standard deviations of the shift at the mean and of the log slope.
PRIOR = np.array([0.5, 0.25])


def fit_calibration(logits: np.ndarray, label: np.ndarray) -> tuple[float, float]:
    """An intercept and a slope on the log odds, shrunk toward no change on few rows.

    The slope is positive, so calibration never changes the order of the risks.
    """
    centre = float(logits.mean())
    x = logits.astype(np.float64) - centre

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(change[1]) * x
        eta = centre + change[0] + scaled
        residual = expit(eta) - label
        value = (np.logaddexp(0, eta) - label * eta).sum() + ((change / PRIOR) ** 2).sum() / 2
        return value, np.array([residual.sum(), residual @ scaled]) + change / PRIOR**2

    shift, log_slope = minimize(loss, np.zeros(2), jac=True, bounds=[(-9, 9), (-4, 4)]).x
    slope = float(np.exp(log_slope))
    return float(centre + shift - slope * centre), slope


def calibration_curve(label: np.ndarray, risk: np.ndarray) -> list[dict[str, float]]:
    """Mean risk and observed rate in tenths of risk, with Wilson intervals.

    Neighbouring tenths merge until each holds a few of both classes, so that no point gives away
    a small count.
    """
    bins = risk_bins(risk)
    columns = np.stack([np.bincount(bins), np.bincount(bins, label), np.bincount(bins, risk)], 1)
    merged: list[np.ndarray] = []
    pending = np.zeros(3)
    for column in columns:
        pending = pending + column
        if min(pending[1], pending[0] - pending[1]) >= FEW:
            merged.append(pending)
            pending = np.zeros(3)
    if merged:
        merged[-1] = merged[-1] + pending
    points = []
    for rows, outcomes, risks in merged:
        low, high = binomtest(int(outcomes), int(rows)).proportion_ci(method="wilson")
        points.append(
            {"predicted": risks / rows, "observed": outcomes / rows, "low": low, "high": high}
        )
    return points

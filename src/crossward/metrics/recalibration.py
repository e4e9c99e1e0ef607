"""Bringing risks into line with outcomes, by an intercept and a slope on the log odds."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from crossward.metrics.calibration import log_loss

Line = tuple[float, float]  # intercept and slope
UNCHANGED: Line = (0.0, 1.0)

# Prior standard deviations of the shift at the mean and of the log slope.
PRIOR = np.array([0.5, 0.25])
NEW_SITE_PRIOR = np.array([0.8, 0.35])


def fit_calibration(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray | float = 1.0
) -> Line:
    """Shrunk toward no change on few rows. The slope is positive, so the order of risks stays."""
    return _line(logits, _posterior(logits, label, weight, PRIOR)[0])


def fit_to_site(logits: np.ndarray, label: np.ndarray, weight: float, *, slope: bool) -> Line:
    """The posterior mean, when the risks are as likely as not to be right already.

    So a small sample moves them only on clear evidence, and a large one moves them all the way.
    """
    change, log_bayes_factor = _posterior(
        logits, label, weight, NEW_SITE_PRIOR * [1, slope or 1e-6]
    )
    intercept, scale = _line(logits, expit(log_bayes_factor) * change * [1, slope])
    return intercept, scale


def fit_to_prevalence(logits: np.ndarray, prevalence: float) -> Line:
    """The shift that makes the mean risk equal the prevalence."""
    return float(brentq(lambda shift: expit(logits + shift).mean() - prevalence, -80, 80)), 1.0


def compose(first: Line, then: Line) -> Line:
    return then[0] + then[1] * first[0], then[1] * first[1]


def _line(logits: np.ndarray, change: np.ndarray) -> Line:
    slope = float(np.exp(change[1]))
    return float(change[0] + (1 - slope) * logits.mean(dtype=np.float64)), slope


def _posterior(
    logits: np.ndarray, label: np.ndarray, weight: np.ndarray | float, prior: np.ndarray
) -> tuple[np.ndarray, float]:
    """The likeliest shift and log slope, and Laplace's log Bayes factor against no change."""
    centre = logits.mean(dtype=np.float64)
    x = logits.astype(np.float64) - centre

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        shift, log_slope = z * prior
        scaled = np.exp(log_slope) * x
        residual = weight * (expit(centre + shift + scaled) - label)
        value = (weight * log_loss(label, centre + shift + scaled)).sum() + z @ z / 2
        return value, prior * np.array([residual.sum(), residual @ scaled]) + z

    best = minimize(loss, np.zeros(2), jac=True, bounds=[(-20, 20), (-12, 12)])
    shift, log_slope = change = best.x * prior
    slopes = prior[:, None] * np.stack([np.ones(len(x)), np.exp(log_slope) * x])
    p = expit(centre + shift + np.exp(log_slope) * x)
    curvature = np.eye(2) + (slopes * (weight * p * (1 - p))) @ slopes.T
    return change, float(loss(np.zeros(2))[0] - best.fun - np.linalg.slogdet(curvature)[1] / 2)

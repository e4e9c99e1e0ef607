"""A site with few outcomes, in a form that a random-effects summary can use.

Its own estimate may not exist (no outcomes, or an AUROC of 1), and its own standard error moves with
the estimate, which would bias the weights. So each function here gives a `Likelihood` in its place,
or None if the site says nothing of that figure.
"""

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import expit

from crossward.metrics.calibration import log_odds
from crossward.metrics.concordance import auroc_variance
from crossward.metrics.estimates import Subjects
from crossward.metrics.recalibration import fit_to_prevalence

# From a guess at the site's true value to the quasi-likelihood's score and information there.
Likelihood = Callable[[float], tuple[float, float]]
GUESSES = np.sinh(np.linspace(-3, 3, 81))  # at which one is tabulated


def design_effect(
    label: np.ndarray, risk: np.ndarray, site: np.ndarray, subjects: Subjects
) -> float:
    """How many times larger a variance is because subjects have several rows."""
    ratio = np.bincount(site, subjects.weight * label) / np.bincount(site, risk).clip(1e-12)
    residual = subjects.weight * (label - risk * ratio[site])
    return max(1.0, (subjects.sums(residual) ** 2).sum() / max(residual @ residual, 1e-12))


def auroc(value: float, label: np.ndarray, subjects: Subjects) -> Likelihood | None:
    """On the logit scale, from the site's own AUROC or concordance."""
    counts = subjects.having(label == 1), subjects.having(label == 0)
    if not all(counts) or np.isnan(value):
        return None

    def likelihood(guess: float) -> tuple[float, float]:
        true = expit(guess)
        gradient, variance = true * (1 - true), float(auroc_variance(true, *counts))
        return (value - true) * gradient / variance, gradient**2 / variance

    return likelihood


def observed_over_expected(
    label: np.ndarray, risk: np.ndarray, counts: np.ndarray, design_effect: float
) -> Likelihood | None:
    """On the log scale. `counts` are the rows' weights."""
    if not risk.any():
        return None

    def likelihood(guess: float) -> tuple[float, float]:
        expected = np.exp(guess) * risk
        # An outcome varies less than a Poisson count, by a factor of one less its risk.
        dispersion = design_effect * np.average((1 - expected).clip(0.1), weights=risk)
        return (counts * label - expected).sum() / dispersion, expected.sum() / dispersion

    return likelihood


def slope(
    label: np.ndarray, risk: np.ndarray, counts: np.ndarray, design_effect: float
) -> Likelihood | None:
    """The site's intercept is fitted afresh at each guess."""
    label, x, counts = (values[counts > 0] for values in (label, log_odds(risk), counts))
    if not len(label) or not np.ptp(label) or not np.ptp(x):
        return None

    def likelihood(guess: float) -> tuple[float, float]:
        logits = (guess * (x - x.mean())).clip(-40, 40)
        p = expit(logits + fit_to_prevalence(logits, np.average(label, weights=counts), counts)[0])
        weight = (counts * p * (1 - p)).clip(1e-12)
        centred = x - np.average(x, weights=weight)
        # Cox and Reid's adjustment. Without it, an intercept for each tiny site inflates the slope.
        score = (counts * (label - p) + weight * (0.5 - p) / weight.sum()) @ centred
        return score / design_effect, weight @ centred**2 / design_effect

    return likelihood


def tabulated(likelihood: Likelihood) -> dict[str, list[float]]:
    score, information = np.transpose([likelihood(guess) for guess in GUESSES]).tolist()
    return {"score": score, "information": information}


def from_table(score: list[float], information: list[float]) -> Likelihood:
    """Their ratio and the log of the information are smooth, where they themselves span many sizes."""
    spline = scipy.interpolate.CubicSpline(
        GUESSES, np.transpose([np.arcsinh(np.divide(score, information)), np.log(information)])
    )

    def likelihood(guess: float) -> tuple[float, float]:
        ratio, size = spline(np.clip(guess, GUESSES[0], GUESSES[-1]))
        return np.sinh(ratio) * np.exp(size), np.exp(size)

    return likelihood

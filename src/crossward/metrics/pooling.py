"""A random-effects summary over sites, and what it predicts for the next."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import brentq

from crossward.metrics.estimates import SCALES, Estimate, estimate

FEWEST_TO_PREDICT = 3


def pooled(sites: Iterable[Estimate], scale: str = "plain") -> Estimate | None:
    """Paule and Mandel's variance between sites, with Hartung and Knapp's interval for the mean.

    `next` is the 95% prediction interval for a new site's true value. `tau` is on the scale.
    """
    usable = [site for site in sites if site["se"] > 0]
    if (k := len(usable)) < 2:
        return None
    effect = SCALES[scale][0](np.array([site["value"] for site in usable]))
    variance = np.array([site["se"] for site in usable]) ** 2

    def excess(between: float) -> float:
        weight = 1 / (variance + between)
        return weight @ (effect - np.average(effect, weights=weight)) ** 2 - (k - 1)

    between = brentq(excess, 0, 2 * effect.var(ddof=1)) if excess(0) > 0 else 0.0
    weight = 1 / (variance + between)
    mean, error = np.average(effect, weights=weight), weight.sum() ** -0.5
    following = estimate(mean, np.sqrt(between + error**2), k - 2, scale)
    return estimate(mean, error, k - 1, scale) | {
        "sites": k,
        "tau": float(np.sqrt(between)),
        "next": {end: following[end] for end in ("low", "high")}
        if k >= FEWEST_TO_PREDICT
        else None,
    }

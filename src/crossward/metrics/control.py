"""Control limits: whether a figure in some later rows differs from that at baseline."""

from typing import NamedTuple

import numpy as np
import scipy

from crossward.metrics.estimates import SCALES, Estimate, Subjects

POWER = 2 / 3  # a count to this power is nearly symmetric (Farrington and others, 1996)
FEWEST_EXPECTED = 8  # with fewer, a count's tails are not near enough to a normal's


class Limits(NamedTuple):
    """The later rows' `value`, and between which limits it falls if nothing has changed."""

    value: float
    low: float
    high: float

    @property
    def are_crossed(self) -> bool:
        return self.value < self.low or self.value > self.high


def of_a_ratio(
    above: np.ndarray, below: np.ndarray, subject: np.ndarray, later: np.ndarray, chance: float
) -> Limits:
    """For the sum of `above` over that of `below`, such as outcomes over risks. None is negative."""
    rows = ~later, later
    sizes = np.array([below[own].sum() for own in rows])
    before, value = np.array([above[own].sum() for own in rows]) / sizes
    if not (common := above.sum() / sizes.sum()):
        return Limits(value, np.nan, np.nan)
    # 1 for a Poisson count. It allows for subjects who have several rows.
    dispersion = (Subjects(subject).sums(above - common * below) ** 2).sum() / above.sum()
    if common * sizes.min() < FEWEST_EXPECTED * dispersion:
        return Limits(value, np.nan, np.nan)
    error = POWER * common ** (POWER - 1 / 2) * np.sqrt(dispersion * (1 / sizes).sum())
    ends = before**POWER + np.array([-1, 1]) * scipy.stats.norm.isf(chance / 2) * error
    return Limits(value, *(ends.clip(0) ** (1 / POWER)).tolist())


def of_an_estimate(
    before: Estimate, after: Estimate, sizes: tuple[int, int], scale: str, chance: float
) -> Limits:
    """A few rows can understate their own error, so it is at least what the baseline's implies."""
    own = np.fmax(after["se"] ** 2, before["se"] ** 2 * sizes[0] / sizes[1])
    half = scipy.stats.t.isf(chance / 2, min(sizes) - 1) * np.sqrt(before["se"] ** 2 + own)
    to, back = SCALES[scale]
    with np.errstate(all="ignore"):
        return Limits(after["value"], *back(to(before["value"]) + np.array([-half, half])).tolist())

"""How an input, and its link to the outcome, differ between environments beyond sampling noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc


class Differences(NamedTuple):
    """For each input: an estimate in each environment, and how those vary."""

    estimates: np.ndarray
    weights: np.ndarray  # their precisions, or 0 where there is no estimate

    @property
    def mean(self) -> np.ndarray:
        return (self.weights * self.estimates).sum(1) / self.weights.sum(1).clip(1e-12)

    @property
    def freedom(self) -> np.ndarray:
        return ((self.weights > 0).sum(1) - 1).clip(1)

    @property
    def q(self) -> np.ndarray:
        """Cochran's statistic."""
        return (self.weights * (self.estimates - self.mean[:, None]) ** 2).sum(1)

    @property
    def p_value(self) -> np.ndarray:
        return chdtrc(self.freedom, self.q)

    def spread(self, caution: float = 1.0) -> np.ndarray:
        """DerSimonian and Laird's tau, after taking off `caution` times what chance would give."""
        total = self.weights.sum(1).clip(1e-12)
        scale = (total - (self.weights**2).sum(1) / total).clip(1e-6)
        return np.sqrt((self.q - caution * self.freedom).clip(0) / scale)


def differences(
    n: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> tuple[Differences, Differences, np.ndarray]:
    """Levels, links and the SD within groups, from arrays of inputs x environments x classes.

    The level is the mean among stays without the outcome. The link is the gap between the classes.
    """
    mean = sums / n.clip(1)
    within = (squares - sums * mean).sum((1, 2)) / (n - 1).clip(0).sum((1, 2)).clip(1)
    noise = within.clip(1e-4)[:, None, None] / n.clip(1)
    level = Differences(mean[..., 0], (n[..., 0] > 1) / noise[..., 0])
    link = Differences(mean[..., 1] - mean[..., 0], (n > 1).all(2) / noise.sum(2))
    return level, link, np.sqrt(within.clip(1e-4))

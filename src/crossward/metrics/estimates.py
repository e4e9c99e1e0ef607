"""An estimate with a standard error that allows for several rows a subject."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy.special import expit, logit, stdtrit
from typing_extensions import TypedDict

# NaN where it is undefined, which results.json has as null. mypy would want a test before each sum.
if TYPE_CHECKING:
    Number: TypeAlias = float | Any
else:
    Number = float | None


class Interval(TypedDict):
    low: Number
    high: Number


class Estimate(Interval):
    value: Number
    se: Number  # on the scale that the interval is made on


UNDEFINED = Estimate(value=np.nan, low=np.nan, high=np.nan, se=np.nan)
SCALES: dict[str, tuple[Callable, Callable]] = {
    "plain": (np.positive, np.positive),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}


class Subjects:
    """Errors come from each row's influence on the estimate, summed within its subject.

    Every row has a `weight`, which differs from 1 only under censoring.
    """

    def __init__(self, subject: np.ndarray) -> None:
        distinct, self.index = np.unique(subject, return_inverse=True)
        self.count, self.weight = len(distinct), np.ones(len(subject))

    @property
    def unweighted(self) -> "Subjects":
        """For a figure that needs no outcome."""
        return self

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index, values, self.count)

    def having(self, mask: np.ndarray) -> int:
        return int(np.count_nonzero(self.sums(mask * self.weight)))

    def adjusted(self, influence: np.ndarray) -> np.ndarray:
        """With each row's influence through the weights."""
        return influence

    def covariance(self, influences: np.ndarray) -> np.ndarray:
        """The sandwich, from rows x estimates. The influences are those of weighted rows."""
        sums = np.stack([self.sums(self.adjusted(column)) for column in influences.T])
        return sums @ sums.T * self.count / max(self.count - 1, 1)

    def error(self, influence: np.ndarray) -> float:
        return float(np.sqrt(self.covariance(influence[:, None])[0, 0]))

    def mean(self, values: np.ndarray) -> Estimate:
        mean = np.average(values, weights=self.weight)
        influence = self.weight * (values - mean) / self.weight.sum()
        return estimate(mean, self.error(influence), self.count - 1)

    def share(self, hit: np.ndarray, among: np.ndarray) -> Estimate:
        """Wilson's interval, on the number of independent rows that would give the same error."""
        if not (rows := (weight := among * self.weight).sum()):
            return UNDEFINED
        share = (hit * weight).sum() / rows
        error = self.error(weight * (hit - share) / rows)
        n = min(rows, share * (1 - share) / error**2) if error else self.having(among)
        pull = 1.96**2 / n
        centre = (share + pull / 2) / (1 + pull)
        half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        return {"value": share, "low": centre - half, "high": centre + half, "se": error}


def estimate(centre: float, error: float, freedom: float, scale: str = "plain") -> Estimate:
    """`centre` and `error` are on the given scale. The value and its interval are not."""
    half = stdtrit(max(freedom, 1), 0.975) * error
    with np.errstate(over="ignore"):
        value, low, high = SCALES[scale][1](centre + np.array([0, -half, half])).tolist()
    return {"value": value, "low": low, "high": high, "se": float(error)}


def one_row_each(subject: np.ndarray, most: int) -> np.ndarray:
    """The positions of one random row from each of `most` random subjects."""
    shuffled = np.random.default_rng(0).permutation(len(subject))
    return shuffled[np.sort(np.unique(subject[shuffled], return_index=True)[1])][:most]


def mean_of(estimates: Sequence[Any], weights: Any) -> dict[str, Number]:
    """Of independent estimates, with an interval made from theirs (MOVER; Zou and Donner, 2008)."""
    weights = np.asarray(weights, float)
    found = np.array([[own[key] for key in ("value", "low", "high")] for own in estimates], float)
    value, low, high = (found[weights > 0] * weights[weights > 0, None] / (weights.sum() or 1)).T
    mean = value.sum() if len(value) else np.nan
    return {
        "value": mean,
        "low": mean - np.linalg.norm(value - low),
        "high": mean + np.linalg.norm(high - value),
    }

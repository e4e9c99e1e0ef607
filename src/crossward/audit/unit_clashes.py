"""Variables whose values at one site look as if they were in another unit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtri

from crossward.cohort.examples import Examples
from crossward.features.vocabulary import Vocabulary

FEWEST_SUBJECTS = 20
QUANTILES = (0.1, 0.5, 0.9)
SMALLEST_FACTOR = 1.5
WELL_KNOWN = 20  # distinct quantiles
FAR = 3  # times the whole range in training


@dataclass(frozen=True)
class Clash:
    code: str
    site: str
    reference: str
    median: float
    reference_median: float

    @property
    def cause(self) -> str:
        low, high = sorted((self.median, self.reference_median))
        if abs(1.8 * low + 32 - high) < 4 and 30 < low < 42:
            return "Fahrenheit against Celsius"
        if not self.reference_median:
            return "another unit"
        return f"a factor of about {self.median / self.reference_median:.3g}"


def clashes_between_sites(examples: Examples) -> Iterator[Clash]:
    """Each site against the one that measures the variable in the most subjects."""
    for (code,), sites in _ranges(examples).group_by("code", maintain_order=True):
        (reference, usual), *others = sites.select("site", "range").rows()
        for site, here in others:
            if _apart(here, usual):
                yield Clash(code, f"at {site!r}", f"at {reference!r}", here[1], usual[1])


def clashes_with_model(examples: Examples, vocabulary: Vocabulary) -> Iterator[Clash]:
    scales = dict(zip(vocabulary.codes, vocabulary.scales, strict=False))
    ranges = _ranges(examples, fewest=1).select("code", "site", "range", "subjects")
    for code, site, here, subjects in ranges.rows():
        if code in scales:
            quantiles, levels = scales[code]
            usual = np.interp(ndtri(QUANTILES), levels, quantiles).tolist()
            apart = (
                _apart(here, usual)
                if subjects >= FEWEST_SUBJECTS
                else _far_outside(here, quantiles)
            )
            if len(quantiles) > 2 and apart:
                yield Clash(code, f"at {site!r}", "in the training data", here[1], usual[1])


def _ranges(examples: Examples, fewest: int = FEWEST_SUBJECTS) -> pl.DataFrame:
    inputs = examples.inputs.drop_nulls("value")
    value = pl.col("value")
    return (
        inputs.hstack(examples.rows.select("site", "subject")[inputs["row"]])
        .drop_nulls("site")
        .group_by("code", "site")
        .agg(
            *(value.quantile(q).alias(str(q)) for q in QUANTILES),
            subjects=pl.col("subject").n_unique(),
        )
        .filter(pl.col("subjects") >= fewest)
        .with_columns(range=pl.concat_list(map(str, QUANTILES)))
        .sort("code", "subjects", "site", descending=[False, True, False])
    )


def _far_outside(here: list[float], quantiles: list[float]) -> bool:
    """A few patients can all be very ill, so they must lie far beyond anyone in training."""
    lowest, highest = quantiles[0], quantiles[-1]
    gap = max(here[0] - highest, lowest - here[2])
    return (
        len(quantiles) >= WELL_KNOWN
        and lowest >= 0
        and here[1] > 0
        and gap > FAR * (highest - lowest)
    )


def _apart(first: list[float], second: list[float]) -> bool:
    """Whether two positive, varying variables barely overlap, and differ by a real factor."""
    lower, upper = sorted((first, second), key=lambda quantiles: quantiles[1])
    varies = lower[0] < lower[2] and upper[0] < upper[2]
    return varies and lower[2] < upper[0] and 0 < SMALLEST_FACTOR * lower[1] <= upper[1]

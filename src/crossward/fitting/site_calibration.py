"""A calibrator for a new site, and the folds in which to test it."""

import numpy as np
import polars as pl

from crossward.metrics.recalibration import Calibrator
from crossward.metrics.site_prior import SitePrior
from crossward.outcomes.base import Outcome, Sample


class LocalRows:
    """A site's labelled rows. `judge` is the outcome as the site recorded it, and `outcome` the model's.

    The two differ where only one of them is censored.
    """

    def __init__(
        self, rows: pl.DataFrame, judge: Outcome, outcome: Outcome, prior: SitePrior
    ) -> None:
        self.rows, self.judge, self.outcome, self.prior = rows, judge, outcome, prior

    def sample(self, logits: np.ndarray) -> Sample:
        return self.judge.sample(self.predicted(logits))

    def predicted(self, logits: np.ndarray) -> pl.DataFrame:
        return self.rows.with_columns(**self.outcome.columns(logits))

    def discrimination(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        return self.judge.discrimination(self.judge.sample(self.rows, self.outcome.ranking(logits)))

    def weight(self, logits: np.ndarray) -> float:
        """A subject's rows repeat much of their evidence, so they must not each count in full."""
        if self.rows["subject"].is_unique().all() or not self.judge.effective_size(self.rows):
            return self.rows["subject"].n_unique() / self.rows.height
        sample = self.sample(logits)
        residual = self.judge.residuals(sample)
        return min(
            1.0, residual @ residual / max(sample.subjects.unweighted.error(residual) ** 2, 1e-12)
        )

    def calibrator(
        self, logits: np.ndarray, weight: float, seen: np.ndarray | None = None, *, slope: bool
    ) -> Calibrator:
        """From all the rows, or from those that are `seen`."""
        rows, logits = (
            (self.rows, logits) if seen is None else (self.rows.filter(seen), logits[seen])
        )
        views = (
            [(o, at) for _, o, at in self.judge.views(rows)]
            if self.outcome.key == "horizon"
            else []
        )
        samples = [own.sample(at, np.empty(0)) for own, at in views or [(self.judge, rows)]]
        return self.outcome.for_site(logits, samples, weight, self.prior, slope=slope)

    def folds(self, count: int) -> list[np.ndarray]:
        """For each fold, which rows are left out. A subject's rows stay together."""
        from sklearn.model_selection import StratifiedKFold

        subject = np.unique(self.rows["subject"].to_numpy(), return_inverse=True)[1]
        stratum = np.zeros(subject.max() + 1, int)
        np.maximum.at(stratum, subject, self.judge.stratum(self.rows["label"]).to_numpy())
        stratum *= np.bincount(stratum).min() >= count
        splits = StratifiedKFold(count, shuffle=True, random_state=0).split(stratum, stratum)
        return [np.isin(subject, left_out) for _, left_out in splits]

    def crossed(
        self, logits: np.ndarray, weight: float, folds: list[np.ndarray], *, slope: bool
    ) -> np.ndarray:
        """Each row's logits, as the other folds would calibrate them."""
        found = np.empty(logits.shape)
        for unseen in folds:
            found[unseen] = self.calibrator(logits, weight, ~unseen, slope=slope)(logits[unseen])
        return found

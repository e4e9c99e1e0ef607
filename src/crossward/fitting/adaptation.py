"""Weighing the updates by cross-validation, with a prior that favours keeping the model.

Each update proposes a change to the logits. The adapted model adds a share of each change, and is
then recalibrated.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import LinearConstraint, minimize

from crossward.cohort.examples import Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.fitting.predictors import Calibrated, Ensemble
from crossward.fitting.site_calibration import LocalRows
from crossward.fitting.updates import UPDATES, Local, network_of
from crossward.methods.registry import ADAPTED
from crossward.metrics.recalibration import Calibrator
from crossward.outcomes.base import Outcome
from crossward.outcomes.between_sites import SiteLines
from crossward.outcomes.binary import BINARY
from crossward.outcomes.survival import Survival
from crossward.preprocessing.features import Features
from crossward.preprocessing.vocabulary import Vocabulary
from crossward.progress import OnProgress, ignore
from crossward.settings import MIN_CELL_COUNT

FOLDS = 5
FEWEST_OUTCOMES, FEWEST_SUBJECTS = 5, 40  # with fewer, the model is only recalibrated
# The prior mean of each weight at a site that records in its own way, and its SD anywhere.
USUAL_WEIGHTS = {"boost": 0.45, "fine_tune": 0.1, "local": 0.3}
WEIGHT_SD = 0.25
HALF_TRUST = 200  # with this many outcomes, a weight has half of that variance
UNLIKE = 0.3  # see `unlikeness`: at this value, the prior means are halved
SMALLEST_WEIGHT = 0.1


class Crossed(NamedTuple):
    """Each row's logits from a blend that was fitted and weighed without its subject."""

    calibrated: np.ndarray
    ranked: np.ndarray  # with no fold's own calibrator, which would stir the order between folds


class Adaptation:
    """`examples` are the site's labelled rows, and `logits` the model's for them."""

    def __init__(
        self,
        model: Calibrated,
        features: Features,
        site: LocalRows,
        examples: Examples,
        logits: np.ndarray,
        names: Collection[str] = UPDATES,
        folds: int = FOLDS,
        progress: OnProgress = ignore,
    ) -> None:
        self.model, self.features, self.examples = model, features, examples
        self.outcome, self.progress = features.outcome, progress
        self.site, self.logits, self.folds = site, logits, site.folds(folds)
        self.taught, self.teaches = _as_modelled(examples, self.outcome)
        rows = self.taught.rows.filter(self.teaches)
        self.outcomes = self.outcome.effective_size(rows) if rows.height else 0
        enough = self.outcomes >= FEWEST_OUTCOMES and rows["subject"].n_unique() >= FEWEST_SUBJECTS
        self.names = [
            name
            for name in UPDATES
            if enough and name in names and (name != "fine_tune" or network_of(model))
        ]

    @cached_property
    def local_features(self) -> Features:
        """Recordings are prepared as the model prepares them."""
        old = self.features.vocabulary
        own = replace(
            Vocabulary.fit(self.examples.sample()), modalities=old.modalities, channels=old.channels
        )
        return replace(self.features, vocabulary=own)

    def local(self, seen: np.ndarray | bool = True) -> Local:
        seen = self.teaches & seen & self.examples.spaced()
        examples = self.taught.filter(seen)
        return Local(self.model, self.local_features, examples, self.logits[seen])

    @cached_property
    def updates(self) -> dict[str, Calibrated]:
        """Fitted to all the rows, if they have any weight."""
        local = self.local()
        return {name: UPDATES[name].fit(local) for name, weight in self.weights.items() if weight}

    @cached_property
    def changes(self) -> np.ndarray:
        """The logits' shape, then one for each update: its change to rows that it did not see."""
        found = np.zeros((*self.logits.shape, len(self.names)))
        for done, unseen in enumerate(self.folds if self.names else ()):
            local, rows = self.local(~unseen), self.examples.filter(unseen)
            for number, name in enumerate(self.names):
                update = UPDATES[name]
                change = update.fit(local).predict(rows).logits
                change = change - self.logits[unseen] * (not update.is_added)
                found[unseen, ..., number] = change - change.mean(0)
            self.progress((done + 1) / (len(self.folds) + 1))
        return found

    @cached_property
    def weights(self) -> dict[str, float]:
        return dict(zip(self.names, self._weights(True).tolist(), strict=True))

    @cached_property
    def row_weight(self) -> float:
        return self.site.weight(self.logits)

    @cached_property
    def predictor(self) -> Calibrated:
        blended = self.logits + self.changes @ list(self.weights.values())
        calibrator = self.site.calibrator(blended, self.row_weight, slope=True)
        if not self.updates:
            return self.model.recalibrated(calibrator)
        kept = 1 - sum(w for name, w in self.weights.items() if not UPDATES[name].is_added)
        members = [(max(kept, 0) * weight, one) for weight, one in self.model.members]
        members += [(self.weights[name], one) for name, one in self.updates.items()]
        # An ensemble's weights sum to 1, so each member makes up for that by its slope.
        total, ensemble = sum(weight for weight, _ in members), Ensemble([])
        for weight, one in members:
            own = replace(one, vocabulary=one.vocabulary or self.features.vocabulary)
            ensemble.members.append((weight / total, own.recalibrated(Calibrator(0, total))))
        centre = (self.logits - ensemble.predict(self.examples).logits).mean(0)
        return Calibrated(ensemble, ADAPTED, Calibrator(centre.tolist()).then(calibrator))

    def crossed(self) -> Crossed:
        calibrated, ranked = np.empty((2, *self.logits.shape))
        for unseen in self.folds:
            blended = self.logits + self.changes @ self._weights(~unseen)
            line = self.site.calibrator(blended, self.row_weight, ~unseen, slope=True)
            calibrated[unseen], ranked[unseen] = line(blended[unseen]), blended[unseen]
        return Crossed(calibrated, ranked)

    def alone(self) -> Calibrated | None:
        """For comparison, a model that has only the local patients to learn from."""
        if self.outcomes < 2:
            return None
        model = self.updates.get("local") or UPDATES["local"].fit(self.local())
        if "local" not in self.names:
            return model
        # Its risks for its own rows are too extreme, so it is calibrated on those that it did not see.
        unseen = self.changes[..., self.names.index("local")] + self.logits - self.logits.mean(0)
        unseen += model.predict(self.examples).logits.mean(0)
        return model.recalibrated(self.site.calibrator(unseen, self.row_weight, slope=True))

    @cached_property
    def _usual_weights(self) -> np.ndarray:
        subjects = self.examples.rows["subject"].n_unique()
        unlike = unlikeness(self.features.vocabulary, self.local_features.vocabulary, subjects) ** 4
        return (
            np.array([USUAL_WEIGHTS[name] for name in self.names]) * unlike / (unlike + UNLIKE**4)
        )

    def _weights(self, seen: np.ndarray | bool) -> np.ndarray:
        """The posterior mode. Those that take the old model's place sum to 1 at most."""
        if not self.names:
            return np.zeros(0)
        seen, outcome = self.teaches & seen, self.outcome
        logits, changes, target = self.logits[seen], self.changes[seen], self.taught.targets[seen]
        logits = logits + outcome.level(logits, target)
        subject = self.taught.rows["subject"].to_numpy()[seen]
        dispersion = SiteLines(outcome, logits, target, 0 * subject, subject).dispersion
        dispersion = dispersion if outcome.has_interval else max(dispersion, 1)
        usual = self._usual_weights
        variance = WEIGHT_SD**2 * self.outcomes / (self.outcomes + HALF_TRUST)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            blended = logits + changes @ weights
            # A change widens the logits, which would move the mean risk if the level stayed.
            blended, away = blended + outcome.level(blended, target), (weights - usual) / variance
            gradient = np.tensordot(outcome.gradient(blended, target), changes, logits.ndim)
            value = outcome.loss(blended, target).sum() / dispersion + away @ (weights - usual) / 2
            return value / self.outcomes, (gradient / dispersion + away) / self.outcomes

        replacing = LinearConstraint([[not UPDATES[name].is_added for name in self.names]], ub=1)
        bounds = [(0, 1)] * len(self.names)
        best = minimize(
            loss, usual, jac=True, bounds=bounds, constraints=replacing, method="SLSQP"
        ).x
        return best * (best >= SMALLEST_WEIGHT)


def unlikeness(training: Vocabulary, local: Vocabulary, subjects: int) -> float:
    """From 0 to 1: how far the shares of patients with each event differ, beyond chance."""
    codes = sorted(c for c in {*training.codes, *local.codes} if not c.startswith(STATIC_PREFIX))
    old, new = (
        np.array([own.share_of.get(code, 0) for code in codes]) for own in (training, local)
    )
    # A code that is too rare for the local vocabulary may be as common as it was.
    new = np.where(new, new, old.clip(max=MIN_CELL_COUNT / subjects))
    excess = ((new - old) ** 2 - old * (1 - old) / subjects).sum()
    return float(np.sqrt(max(excess, 0) / max((np.maximum(old, new) ** 2).sum(), 1e-9)))


def _as_modelled(examples: Examples, outcome: Outcome) -> tuple[Examples, np.ndarray]:
    """With the model's outcome, and which rows can teach it. Calibration uses them all, as recorded."""
    rows, judge, teaches = examples.rows, examples.outcome, np.ones(len(examples), bool)
    if isinstance(judge, Survival) and outcome == BINARY:
        teaches = ~judge.follow_up(rows)[1]
    elif isinstance(outcome, Survival):
        if "days" not in rows.columns:  # no times were kept, so an event is put half way
            rows = rows.with_columns(
                days=outcome.horizons[-1] / (1 + pl.col("label")), cause="label"
            )
        cause = pl.col("cause")
        # A competing event that the model lacks ends the follow-up, or joins the last that it has.
        rows = rows.with_columns(
            cause=cause.clip(0, outcome.causes) * ((cause < 2) | (outcome.causes > 1))
        )
    return examples.with_rows(rows, outcome), teaches

"""How far risks move under planted changes of practice and, given outcomes, what is lost."""

import logging
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.cohort.splits import rarer_class
from crossward.errors import InputError
from crossward.metrics.calibration import observed_over_expected
from crossward.metrics.concordance import concordance
from crossward.metrics.estimates import Subjects, estimate
from crossward.model.saved import Model
from crossward.model.scenarios import scenarios
from crossward.settings import FEW, SMALL

log = logging.getLogger(__name__)

MOST_ROWS = 20_000


def stress_test(model: Model, examples: Examples) -> dict[str, Any]:
    examples = _at_most(examples, MOST_ROWS)
    subjects = Subjects(examples.rows["subject"].to_numpy())
    if subjects.count < SMALL:
        raise InputError(f"stress needs at least {SMALL} subjects who reach the prediction time.")
    risk = model.fitted.predict(examples)[0]
    labelled = "label" in examples.rows.columns and rarer_class(examples.rows) >= FEW
    losses = _Losses(examples, risk, subjects) if labelled else None
    found = []
    for scenario in scenarios(model, examples, risk):
        log.info(f"{scenario.change}, {scenario.strength}")
        changed = model.fitted.predict(scenario.examples)[0]
        found.append(
            {"kind": scenario.kind, "change": scenario.change, "strength": scenario.strength}
            | _movement(risk, changed)
            | {"outcomes": losses and losses(changed)}
        )
    return {
        "rows": len(examples),
        "baseline": {"mean_risk": risk.mean(), "outcomes": losses and losses(risk)},
        "scenarios": found,
    }


def _at_most(examples: Examples, rows: int) -> Examples:
    """Whole subjects, drawn at random."""
    if len(examples) <= rows:
        return examples
    subjects = examples.rows["subject"].unique().sort()
    drawn = subjects.sample(max(1, len(subjects) * rows // len(examples)), seed=0)
    return examples.filter(pl.col("subject").is_in(drawn.implode()))


def _movement(risk: np.ndarray, changed: np.ndarray) -> dict[str, float]:
    moved = np.abs(changed - risk)
    flagged = risk >= (threshold := np.quantile(risk, 0.9))
    return {
        "mean_risk": changed.mean(),
        "mean_move": moved.mean(),
        "large_move": np.quantile(moved, min(0.95, 1 - FEW / len(risk))),
        # An alert that is set to fire for today's highest tenth.
        "alerts_per_100": 100 * (changed >= threshold).mean(),
        "alerts_lost": (changed < threshold)[flagged].mean(),
    }


class _Losses:
    """Paired with the unchanged risks, on the same patients."""

    def __init__(self, examples: Examples, risk: np.ndarray, subjects: Subjects) -> None:
        self.label, self.subjects = examples.labels.astype(np.float64), subjects
        self.site, self.risk = examples.rows["site"].rank("dense").to_numpy(), risk
        self.freedom = rarer_class(examples.rows) - 1
        self.auroc, self.influence = concordance(self.label, risk, self.site)

    def __call__(self, changed: np.ndarray) -> dict[str, Any]:
        auroc, influence = concordance(self.label, changed, self.site)
        error = self.subjects.error(influence - self.influence)
        errors = (changed - self.label) ** 2
        return {
            "auroc": auroc,
            "auroc_change": estimate(auroc - self.auroc, error, self.freedom),
            "brier": errors.mean(),
            "observed_over_expected": observed_over_expected(self.label, changed, self.subjects),
        }

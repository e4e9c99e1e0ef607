"""Fitting a model's risks to a new site. The order of the patients never changes."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.model_selection import StratifiedKFold

from crossward.cohort.examples import Examples
from crossward.cohort.splits import rarer_class
from crossward.errors import InputError
from crossward.evaluation.counts import describe
from crossward.metrics import calibration
from crossward.metrics.estimates import Subjects
from crossward.metrics.recalibration import Line, fit_to_prevalence, fit_to_site
from crossward.metrics.scores import ece_floor, score
from crossward.model.saved import Model
from crossward.settings import FEW, SMALL

FOLDS = 5


def to_outcomes(model: Model, examples: Examples, *, slope: bool) -> Model:
    rows = examples.rows
    if rarer_class(rows) < FEW:
        raise InputError(
            f"recalibrate needs at least {FEW} subjects with the outcome and {FEW} without it. Give "
            "it more stays, or a known --prevalence."
        )
    logits, label = model.fitted.log_odds(examples), examples.labels.astype(np.float64)
    subjects = Subjects(rows["subject"].to_numpy())
    # A subject's rows repeat much of their evidence, so they must not each count in full.
    residual = label - expit(logits + fit_to_prevalence(logits, label.mean())[0])
    weight = min(1.0, residual @ residual / max(subjects.error(residual) ** 2, 1e-12))

    crossed, ill = np.empty_like(logits), subjects.sums(label) > 0
    if min(ill.sum(), (~ill).sum()) < FOLDS:
        ill = np.zeros_like(ill)
    for _, left_out in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(ill, ill):
        unseen = np.isin(subjects.index, left_out)
        shift, scale = fit_to_site(logits[~unseen], label[~unseen], weight, slope=slope)
        crossed[unseen] = shift + scale * logits[unseen]
    record = describe(rows) | {
        "fitted": "intercept and slope" if slope else "intercept",
        "before": _figures(label, logits, subjects),
        "after": _figures(label, crossed, subjects),
    }
    return _with_line(
        model, fit_to_site(logits, label, weight, slope=slope), examples, logits, record
    )


def to_prevalence(model: Model, examples: Examples, prevalence: float) -> Model:
    """The stays give the site's case mix, so a sicker population is not counted twice."""
    if examples.rows["subject"].n_unique() < SMALL:
        raise InputError(
            f"recalibrate needs at least {SMALL} subjects who reach the prediction time."
        )
    logits = model.fitted.log_odds(examples)
    record = {"fitted": "prevalence", "rows": len(examples), "before": None, "after": None}
    return _with_line(model, fit_to_prevalence(logits, prevalence), examples, logits, record)


def _figures(label: np.ndarray, logits: np.ndarray, subjects: Subjects) -> dict[str, Any]:
    risk = expit(logits)
    return score(label, risk) | {
        "ece_floor": ece_floor(risk),
        "log_loss": calibration.log_loss(label, logits).mean(),
        "observed_over_expected": calibration.observed_over_expected(label, risk, subjects),
        "slope": calibration.slope(label, risk, subjects),
    }


def _with_line(
    model: Model, line: Line, examples: Examples, logits: np.ndarray, record: dict[str, Any]
) -> Model:
    shift, scale = line
    record = record | {
        "sites": examples.rows.select(pl.col("site").unique().sort())["site"].to_list(),
        "intercept": shift,
        "slope": scale,
        "mean_risk_before": expit(logits).mean(),
        "mean_risk_after": expit(shift + scale * logits).mean(),
    }
    fitted = model.fitted.recalibrated(line)
    return replace(
        model, fitted=fitted, recalibrations=(*model.recalibrations, record), folder=None
    )

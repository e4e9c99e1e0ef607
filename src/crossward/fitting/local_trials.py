"""What local outcomes are worth: a held-out site's model, adapted on more and more of its patients."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.folds import Fold
from crossward.fitting.adaptation import Adaptation
from crossward.fitting.ensembles import Fit
from crossward.fitting.site_calibration import LocalRows
from crossward.metrics.estimates import Number
from crossward.metrics.site_prior import SitePrior
from crossward.settings import SMALL_SAMPLE

SIZES = (100, 500, 2000, 10_000)
TESTED_SHARE, MOST_TESTED = 1 / 3, 10_000  # of a site's subjects, which no trial learns from
MOST_ROWS = 40_000  # of repeated predictions, to learn from and to test on
FEWEST_OUTCOMES = 2 * SMALL_SAMPLE
MOST_SITES, MOST_DRAWS, FOLDS = 4, 3, 3
# In the units of a method's cost, times rows. Any fit takes a time of its own, as if for this many rows.
ADAPTING_COST, FIXED_ROWS = 8.0, 3000


class Trial(NamedTuple):
    site: str
    draw: int


class Tested(TypedDict):
    """`discrimination` is the AUROC, or the concordance of an amount."""

    discrimination: Number
    miscalibration: Number  # see Outcome.miscalibration


class TrialPoint(TypedDict):
    site: str
    subjects: int
    outcomes: int
    kept: Tested
    adapted: Tested
    alone: Tested | None  # a model of the local patients alone, if there are enough for one


def affordable(
    examples: Examples, folds: list[Fold], budget: float
) -> Iterator[tuple[Fold, Trial, float]]:
    """The largest sites once each and then again, with each one's cost, as far as the budget goes."""
    outcome, rows, sites = examples.outcome, examples.rows.filter(LABELLED), list[Any]()
    for fold in folds:
        for (site,), own in rows.filter(fold.external).group_by("site"):
            subjects = own["subject"].n_unique()
            if outcome.effective_size(own) >= FEWEST_OUTCOMES and outcome.is_followed(own):
                each = own.height / subjects
                cost = sum(ADAPTING_COST * (size * each + FIXED_ROWS) for size in _sizes(subjects))
                sites += [(-subjects, site, fold, cost * len(outcome.main_basis))] * bool(cost)
    largest = sorted(sites, key=lambda site: site[:2])[:MOST_SITES]
    draws = 1 if examples.timeline.repeats else MOST_DRAWS  # scoring their many rows is slow
    for draw, (_, site, fold, cost) in itertools.product(range(draws), largest):
        if (budget := budget - cost) < 0:
            return
        yield fold, Trial(site, draw), cost


def _sizes(subjects: int) -> list[int]:
    return [size for size in SIZES if size <= (1 - TESTED_SHARE) * subjects]


def run_trial(fit: Fit, examples: Examples, trial: Trial) -> list[TrialPoint]:
    """Each size has the patients of the one before, and all are tested on the same others."""
    examples = examples.filter(LABELLED & (pl.col("site") == trial.site))
    turn = pl.col("subject").hash(trial.draw).rank("dense")
    sizes = _sizes(examples.rows["subject"].n_unique())
    examples = examples.filter(turn <= sizes[-1] + MOST_TESTED).sample()
    if not (sizes := _sizes(examples.rows["subject"].n_unique())):
        return []
    turns = examples.rows.select(turn).to_series()
    outcome, prior = fit.features.outcome, SitePrior(*fit.notes.get("prior") or ())
    test = examples.filter(turns > sizes[-1]).thinned(MOST_ROWS)
    judge = LocalRows(test.rows, examples.outcome, outcome, prior)
    kept, points = _tested(judge, fit.predictor.predict(test).logits), []
    for size in sizes:
        local = examples.filter(turns <= size).thinned(MOST_ROWS)
        if not local.outcome.is_followed(local.rows):
            continue
        site = LocalRows(local.rows, examples.outcome, outcome, prior)
        logits = fit.predictor.predict(local).logits
        adaptation = Adaptation(fit.predictor, fit.features, site, local, logits, folds=FOLDS)
        alone = adaptation.alone()
        points.append(
            TrialPoint(
                site=trial.site,
                subjects=size,
                outcomes=local.effective_size,
                kept=kept,
                adapted=_tested(judge, adaptation.predictor.predict(test).logits),
                alone=_tested(judge, alone.predict(test).logits) if alone else None,
            )
        )
    return points


def _tested(site: LocalRows, logits: np.ndarray) -> Tested:
    return Tested(
        discrimination=site.discrimination(logits)[0],
        miscalibration=site.judge.miscalibration(site.sample(logits)),
    )

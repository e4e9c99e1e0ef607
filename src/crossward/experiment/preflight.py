"""What can be known to go wrong before any training."""

import logging
from dataclasses import asdict
from typing import Any

import polars as pl

from crossward.audit.coverage import coverage
from crossward.cohort.build import Cohort
from crossward.cohort.examples import LABELLED
from crossward.cohort.folds import Fold
from crossward.cohort.settings import NONE
from crossward.cohort.splits import require_trainable
from crossward.errors import quoted
from crossward.experiment.settings import ExperimentSettings
from crossward.experiment.tuning import tuning_folds
from crossward.features.environments import merge_environments
from crossward.features.vocabulary import Vocabulary
from crossward.methods.registry import PLAIN

log = logging.getLogger(__name__)

MOST_LISTED = 10


def preflight(cohort: Cohort, settings: ExperimentSettings, folds: list[Fold]) -> dict[str, Any]:
    """For each fold: its training environments, and how well its inputs cover the held-out site."""
    found = {}
    for fold in folds:
        seen = cohort.examples.rows.filter(fold.for_fitting)
        require_trainable(seen, "" if fold.held_out == NONE else f" without {fold.held_out!r}")
        if settings.tuning:
            tuning_folds(seen, settings.tuning, calendar=cohort.calendar)
        trained_on = fold.for_fitting & LABELLED & (pl.col("part") == "training")
        merged = merge_environments(seen.filter(trained_on), settings.training.batch_size)
        entry: dict[str, Any] = {
            "environments": len(set(merged.values())),
            "before_merging": len(merged),
        }
        vocabulary = Vocabulary.fit(cohort.sample.filter(trained_on))
        if len(external := cohort.sample.filter(fold.external & LABELLED)):
            covered = asdict(coverage(external, vocabulary, f"The held-out site {fold.held_out!r}"))
            entry |= covered | {"absent": covered["absent"][:MOST_LISTED]}
        found[fold.held_out] = entry
    if warning := single_environment_warning(found, settings):
        log.warning(warning)
    return found


def single_environment_warning(folds: dict[str, Any], settings: ExperimentSettings) -> str | None:
    alone = [name for name, fold in folds.items() if fold["environments"] < 2]
    affected = [method for method in settings.methods if method not in PLAIN]
    if not alone or not affected:
        return None
    where = "" if alone == [NONE] else f"With {quoted(alone)} held out, "
    return (
        f"{where}{'t' if where else 'T'}here is only one training environment with enough outcomes. "
        f"Invariance is then undefined, so {', '.join(affected)} trained as plain supervised. Name "
        "units or years in `environment`."
    )

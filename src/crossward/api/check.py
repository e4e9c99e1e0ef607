"""`crossward check`."""

from dataclasses import dataclass

import polars as pl

from crossward.api.prepare import StudyLike, as_study, prepare
from crossward.cohort.flow import Step
from crossward.experiment.folds import outer_folds
from crossward.experiment.preflight import preflight


@dataclass(frozen=True)
class Checked:
    """Exact counts, for use inside the hospital. `sites` has rows, subjects and outcomes."""

    candidates: int
    flow: list[Step]
    sites: pl.DataFrame
    findings: list[str]


def check(study: StudyLike) -> Checked:
    """Build and audit the cohort, and train nothing. What would stop `run` stops this too."""
    study = as_study(study)
    prepared = prepare(study)
    study, cohort = prepared.study, prepared.cohort
    preflight(cohort, study, outer_folds(cohort.labelled, study.hold_out, calendar=cohort.calendar))
    return Checked(cohort.candidates, cohort.flow, cohort.sites, prepared.findings)

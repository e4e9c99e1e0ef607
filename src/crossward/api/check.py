"""`crossward check`."""

from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from crossward.api.prepare import StudyLike, as_study, prepare
from crossward.audit.habits import lined_up
from crossward.cohort.flow import Step
from crossward.cohort.folds import outer_folds
from crossward.experiment.preflight import preflight
from crossward.report.page import in_notebook, render
from crossward.sources.events import Reach
from crossward.sources.overflow import Room
from crossward.sources.read import read_sources
from crossward.sources.records import Records


@dataclass(frozen=True)
class Checked:
    """Exact counts, for use inside the hospital. With no task, only the first two are filled."""

    rows_read: dict[str, int]
    candidates: int
    flow: list[Step] = field(default_factory=list)
    sites: pl.DataFrame = field(default_factory=pl.DataFrame)  # rows, subjects and outcomes
    variables: pl.DataFrame = field(default_factory=pl.DataFrame)  # each one's median by site
    findings: dict[str, list[str]] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        return in_notebook(render("check", vars(self)))


def check(study: StudyLike) -> Checked:
    """Build and audit the cohort, and train nothing. What would stop `run` stops this too."""
    study = as_study(study)
    if study.task is None:
        sources = read_sources(study.data, Reach(timedelta(0), timedelta(0)), Room())
        return Checked(_rows_read(sources), sum(records.stays.height for records in sources))
    prepared = prepare(study, Room())
    study, cohort = prepared.study, prepared.cohort
    preflight(cohort, study, outer_folds(cohort.labelled, study.hold_out, calendar=cohort.calendar))
    variables = lined_up(cohort.sample, cohort.units)
    rows = _rows_read(prepared.sources)
    return Checked(rows, cohort.candidates, cohort.flow, cohort.sites, variables, prepared.findings)


def _rows_read(sources: list[Records]) -> dict[str, int]:
    return {file: count for records in sources for file, count in records.rows_read.items()}

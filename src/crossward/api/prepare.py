"""From a study to an audited cohort, which `check`, `run` and `train` all begin with."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from crossward.audit.stops import audit
from crossward.cohort.build import Cohort, build_cohort, require_task
from crossward.cohort.settings import Task
from crossward.sources.read import read_sources
from crossward.sources.records import Records
from crossward.study import Study, load_study

log = logging.getLogger(__name__)

StudyLike = Study | str | Path


@dataclass(frozen=True)
class Prepared:
    task: Task
    sources: list[Records]
    cohort: Cohort
    findings: list[str]


def as_study(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else load_study(study)


def prepare(study: Study) -> Prepared:
    task = require_task(study)
    sources = read_sources(study.data)
    cohort = build_cohort(sources, study)
    findings = audit(cohort.examples, study.accept)
    log.info(f"The cohort has {cohort.labelled.height:,} rows at {cohort.sites.height:,} sites.")
    # The cohort has what it needs of the events, which take most of the memory.
    return Prepared(task, [replace(records, events=None) for records in sources], cohort, findings)

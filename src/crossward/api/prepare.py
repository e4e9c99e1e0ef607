"""From a study to an audited cohort, which `check`, `run` and `train` all begin with."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from crossward.audit.findings import findings
from crossward.audit.leaks import likely_leaks
from crossward.audit.stops import audit
from crossward.cohort.build import Cohort, build_cohort, require_task
from crossward.cohort.settings import Task
from crossward.cohort.timing import reach_of
from crossward.sources.read import read_sources
from crossward.sources.records import Records
from crossward.study import Study, load_study

log = logging.getLogger(__name__)

ACCEPTED = "Accepted in the study file"
RECORDINGS_A_BATCH = 128

StudyLike = Study | str | Path


@dataclass(frozen=True)
class Prepared:
    study: Study
    task: Task
    sources: list[Records]
    cohort: Cohort
    findings: dict[str, list[str]]


def as_study(study: StudyLike) -> Study:
    return study if isinstance(study, Study) else load_study(study)


def prepare(study: Study) -> Prepared:
    task = require_task(study)
    sources = read_sources(study.data, reach_of(task, task.events))
    cohort = build_cohort(sources, study)
    leaks = likely_leaks(cohort.examples)
    accepted = audit(cohort.examples, leaks, study.accept)
    found = ({ACCEPTED: accepted} if accepted else {}) | findings(cohort, sources, leaks)
    log.info(f"The cohort has {cohort.labelled.height:,} rows.")
    if cohort.examples.recordings.height and "batch_size" not in study.training.model_fields_set:
        study = study.changed({"training.batch_size": RECORDINGS_A_BATCH})
    # The cohort has what it needs of the events, which take most of the memory.
    sources = [replace(records, events=None) for records in sources]
    return Prepared(study, task, sources, cohort, found)


@contextmanager
def caching(cohort: Cohort, folder: Path | None) -> Iterator[Cohort]:
    """The cohort, with a private place under `folder` for prepared recordings while it is used."""
    if folder is None:
        yield cohort
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as cache:
        yield replace(cohort, examples=replace(cohort.examples, cache=Path(cache)))

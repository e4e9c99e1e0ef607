"""`crossward run`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from crossward.api.prepare import ACCEPTED, StudyLike, as_study, caching, prepare
from crossward.api.results import Results
from crossward.api.train import model_of
from crossward.evaluation.verdict import verdict
from crossward.experiment.folds import outer_folds
from crossward.experiment.preflight import preflight, single_environment_warning
from crossward.experiment.results import summarise
from crossward.experiment.runner import Runner
from crossward.experiment.store import versions
from crossward.outputs import OutputFolder
from crossward.report.paper_tables import write_tables

log = logging.getLogger(__name__)

OUTPUTS = ("model", "predictions.parquet", "tables", "results.json", "report.html")
PREDICTION_COLUMNS = (
    *("method", "seed", "held_out", "split", "subject_id", "stay_id", "site"),
    *("prediction_time", "label", "risk"),
)


def run(
    study: StudyLike,
    out: str | Path,
    *,
    methods: Sequence[str] | None = None,
    seeds: int | None = None,
) -> Results:
    """Hold out each site in turn, compare the methods, and write the report and a model.

    Returns the contents of results.json. A rerun into the same folder keeps the finished fits
    whose inputs and settings are unchanged.
    """
    study = as_study(study).with_options(methods=methods, seeds=seeds)
    folder = OutputFolder(Path(out), OUTPUTS, "run")
    folder.require_free()
    prepared = prepare(study)
    study, cohort = prepared.study, prepared.cohort
    folds = outer_folds(cohort.labelled, study.hold_out, calendar=cohort.calendar)
    planned = preflight(cohort, study, folds)
    with folder.locked(), caching(cohort, folder.work) as cohort:
        runner = Runner(cohort, study, folder.work / "fits")
        runner.run(folds)
        log.info("Scoring, and writing the report.")
        predictions, fits = runner.collect(folds)
        warnings = [
            single_environment_warning(planned, study),
            *prepared.findings.get(ACCEPTED, []),
        ]
        results = Results.of(
            "run",
            {
                "name": study.name,
                **summarise(cohort, prepared.task, predictions, fits, study.thresholds, study.seed),
                "folds": planned,
                "audit": prepared.findings,
                "warnings": [warning for warning in warnings if warning],
                "settings": study.shareable(),
                "versions": versions(),
            },
        )
        model = model_of(runner.final_model(), prepared, cohort, results)
        results["model"] = model.facts()
        results["verdict"] = verdict(results)
        with folder.publish() as new:
            model.save(new / "model")
            predictions.select(PREDICTION_COLUMNS).write_parquet(new / "predictions.parquet")
            write_tables(results, new / "tables")
            results.write(new)
        runner.store.forget_other_data()
    return results

"""`crossward run` and `demo`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from crossward.api.prepare import ACCEPTED, StudyLike, as_study, prepare
from crossward.api.simulate import simulate
from crossward.api.train import model_of
from crossward.arguments import type_checked
from crossward.data.parsing.files import write_parquet
from crossward.data.store import SpillPolicy
from crossward.diagnostics.preflight import preflight, single_environment_warning, unscorable
from crossward.errors import InputError, quoted
from crossward.evaluation.local_data import local_worth
from crossward.evaluation.results import Results
from crossward.evaluation.study_summary import summarise
from crossward.evaluation.tables import predictions_table
from crossward.evaluation.verdict import verdict
from crossward.extensions import versions
from crossward.fitting.cache import Cache
from crossward.fitting.comparators import comparator_predictions
from crossward.fitting.distributed import launched
from crossward.fitting.executors import take_all
from crossward.fitting.steps import Experiment, Step
from crossward.fitting.workers import Resources, Workers
from crossward.machine import using_threads
from crossward.outputs import OutputFolder, jsonable, scratch_in
from crossward.report.table_files import write_tables
from crossward.settings import validated

log = logging.getLogger(__name__)

OUTPUTS = ("model", "predictions.parquet", "tables", "results.json", "report.html")


@type_checked
def run(
    study: StudyLike,
    out: str | Path,
    *,
    methods: Sequence[str] | None = None,
    estimators: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    device: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
) -> Results:
    """Hold out each site in turn, compare the methods, and write the report and a model.

    Returns the contents of results.json. A rerun into the same folder keeps the finished fits
    whose inputs and settings are unchanged. Fits run on `jobs` local processes, by default one a core,
    or on the workers of a Dask `scheduler`. Each has `threads` threads.

    `estimators` are scikit-learn estimators by name. They are scored beside the methods, and are not
    saved.
    """
    others = {}
    if estimators:
        from crossward.methods.scikit_learn import as_methods  # which is slow to import

        others = as_methods(estimators)
    if methods is not None and others:
        methods = [
            m for m in ([methods] if isinstance(methods, str) else methods) if m not in others
        ]
    study = as_study(study).with_options(methods=methods, seeds=seeds).on_device(device)
    for name in others.keys() & study.compare.keys():
        raise InputError(f"estimators: {name!r} is also a key of `compare`. Choose another name.")
    resources = validated(
        Resources,
        {"jobs": jobs, "scheduler": scheduler, "threads": threads},
        "The command's options",
    )
    if (jobs or 1) > 1 and scheduler:
        raise InputError("--jobs is for this machine, and --scheduler for a cluster. Give one.")
    if launched()[1] > 1:
        raise InputError(
            "torchrun is for the one fit of `train`. For `run`, use --jobs or --scheduler."
        )
    folder = OutputFolder(Path(out), OUTPUTS, "run")
    with (
        folder.locked(),
        scratch_in(folder.work) as scratch,
        closing(Workers(resources, study)) as workers,
        using_threads(resources.threads_for(study)),
    ):
        prepared = prepare(study, SpillPolicy(scratch))
        study, cohort = prepared.study, prepared.cohort
        cache = Cache.of(cohort, study, folder.work)
        experiment = Experiment(cohort.examples, study, cache, cohort.calendar, others)
        planned = preflight(cohort, study, experiment.folds.values(), others.values())
        comparators = cohort.comparators(study)
        take_all(experiment, resources, workers, scratch)
        log.info("Scoring, and writing the report.")
        judged = cohort.judged
        reported = {name: fold.reported(judged) for name, fold in experiment.folds.items()}
        predictions, fits = experiment.collect(reported)
        predictions = pl.concat(
            [predictions, *comparator_predictions(experiment, comparators, reported)],
            how="diagonal_relaxed",
        )
        warnings = [
            single_environment_warning(planned, study),
            *prepared.findings.get(ACCEPTED, []),
            others and f"Scored, but not tuned, recommended or saved: {quoted(others)}.",
        ]
        results = Results.of(
            "run",
            name=study.name,
            outcome=prepared.task.outcome_with(study.labels),
            timing=prepared.task.in_words,
            **summarise(cohort, predictions, fits, comparators, study, study.seed),
            folds=planned,
            audit=prepared.findings | unscorable(planned),
            warnings=[warning for warning in warnings if warning],
            settings=prepared.settings,
            versions=versions(),
        )
        fit = experiment.fit(Step(study.saved_method, None, study.seed))
        model = model_of(fit, experiment.prior(fit), prepared, results)
        results["local_data"] = jsonable(
            local_worth(list(map(experiment.take, experiment.trials)), model.prior)
        )
        results["model"] = model.facts()
        results["verdict"] = verdict(results)
        with folder.publish() as new:
            model.save(new / "model")
            write_parquet(
                predictions_table(predictions, cohort.outcome), new / "predictions.parquet"
            )
            write_tables(results, new / "tables")
            results.write(new)
        cache.forget_other_data()
    return results


@type_checked
def demo(out: str | Path, **dials: float) -> Results:
    """Simulate four hospitals into `out`/data, and run the default study, but with no ensembles."""
    OutputFolder(Path(out), OUTPUTS, "run").require_free()
    return run(as_study(simulate(Path(out) / "data", **dials)).single(), out)

"""`crossward train`."""

from pathlib import Path

import polars as pl

from crossward.api.prepare import Prepared, StudyLike, as_study, caching, prepare
from crossward.api.results import Results
from crossward.cohort.build import Cohort
from crossward.cohort.settings import NONE, Timing
from crossward.evaluation.counts import describe_sites
from crossward.experiment.folds import Fold
from crossward.experiment.preflight import preflight
from crossward.experiment.runner import for_final_fit
from crossward.experiment.tuning import tune
from crossward.methods.fitted import Fitted, fit_method
from crossward.methods.registry import get_method
from crossward.model.inputs import InputDefinitions
from crossward.model.profile import Profile
from crossward.model.saved import Model, require_replaceable
from crossward.progress import Progress
from crossward.study import Study


def train(study: StudyLike, out: str | Path | None = None, *, method: str | None = None) -> Model:
    """Fit one method on all sites, and save it to any `out`. The default is the study's first method."""
    study = as_study(study)
    method = method or study.methods[0]
    get_method(method)
    study = study.with_options(methods=[method])
    if out is not None:
        require_replaceable(Path(out))
    prepared = prepare(study)
    study, cohort = prepared.study, prepared.cohort
    preflight(cohort, study, [Fold(NONE, pl.lit(True), pl.lit(False))])
    with caching(cohort, None if out is None else Path(out).resolve().parent) as cohort:
        model = model_of(_fit(method, cohort, study), prepared, cohort)
    if out is not None:
        model.save(out)
    return model


def model_of(
    fitted: Fitted, prepared: Prepared, cohort: Cohort, results: Results | None = None
) -> Model:
    """With the `results` of a run, its card has the scores of its method at the held-out sites."""
    study, task, method = prepared.study, prepared.task, fitted.method
    tested = results and results["scores"][method]["external"]
    about = {
        "name": study.name,
        "outcome": task.outcome,
        "simulated": study.simulated,
        "criteria": study.shareable()["include"],
        "hold_out": study.hold_out,
        "sites": describe_sites(cohort.labelled),
        "trained_at": cohort.sites["site"].to_list(),
        "external": {"scores": results["scores"][method], **results["detail"][method]}
        if results and tested
        else None,
    }
    return Model(
        fitted,
        Timing(**{name: getattr(task, name) for name in Timing.model_fields}),
        InputDefinitions.of(prepared.sources, cohort, fitted.features.vocabulary),
        Profile.of(fitted, cohort.examples),
        about,
    )


def _fit(method: str, cohort: Cohort, study: Study) -> Fitted:
    examples = for_final_fit(cohort.examples)
    costs = {"tune": study.tuning.trials * study.tuning.folds} if study.tuning else {}
    progress = Progress([*costs, "fit"], costs | {"fit": 1.0})
    if study.tuning:
        with progress.step("tune", f"tuning {method}") as update:
            tuned = tune(
                method, examples, study, study.tuning, study.seed, update, calendar=cohort.calendar
            )
        study = study.changed(tuned["chosen"])
    with progress.step("fit", f"{method} on all sites") as update:
        return fit_method(method, examples, study, study.seed, update)[0]

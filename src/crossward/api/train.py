"""`crossward train`."""

from pathlib import Path

import polars as pl

from crossward.api.prepare import StudyLike, as_study, caching, prepare
from crossward.cohort.build import Cohort
from crossward.cohort.settings import NONE
from crossward.experiment.folds import Fold
from crossward.experiment.preflight import preflight
from crossward.experiment.runner import for_final_fit
from crossward.experiment.tuning import tune
from crossward.methods.fitted import Fitted, fit_method
from crossward.methods.registry import get_method
from crossward.model.saved import Model, require_replaceable
from crossward.progress import Progress
from crossward.study import Study


def train(study: StudyLike, out: str | Path, *, method: str | None = None) -> Model:
    """Fit one method on all sites and save it. The default is the study's first method."""
    study = as_study(study)
    method = method or study.methods[0]
    get_method(method)
    study = study.with_options(methods=[method])
    require_replaceable(Path(out))
    prepared = prepare(study)
    study, cohort = prepared.study, prepared.cohort
    preflight(cohort, study, [Fold(NONE, pl.lit(True), pl.lit(False))])
    with caching(cohort, Path(out).resolve().parent) as cohort:
        fitted = _fit(method, cohort, study)
    model = Model.of(fitted, prepared.task, prepared.sources, cohort)
    model.save(Path(out))
    return model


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

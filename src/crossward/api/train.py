"""`crossward train`."""

from pathlib import Path

import polars as pl

from crossward.api.prepare import StudyLike, as_study, prepare
from crossward.cohort.settings import NONE
from crossward.experiment.folds import Fold
from crossward.experiment.preflight import preflight
from crossward.experiment.runner import for_final_fit
from crossward.experiment.tuning import tune
from crossward.methods.fitted import fit_method
from crossward.methods.registry import get_method
from crossward.model.saved import Model, require_replaceable
from crossward.progress import Progress


def train(study: StudyLike, out: str | Path, *, method: str | None = None) -> Model:
    """Fit one method on all sites and save it. The default is the study's first method."""
    study = as_study(study)
    method = method or study.methods[0]
    get_method(method)
    study = study.with_options(methods=[method])
    require_replaceable(Path(out))
    prepared = prepare(study)
    cohort = prepared.cohort
    preflight(cohort, study, [Fold(NONE, pl.lit(True), pl.lit(False))])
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
        fitted, _ = fit_method(method, examples, study, study.seed, update)
    model = Model.of(fitted, prepared.task, prepared.sources, cohort)
    model.save(Path(out))
    return model

"""`crossward train`."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from crossward.api.prepare import Prepared, StudyLike, as_study, prepare
from crossward.arguments import type_checked
from crossward.cohort.build import Cohort
from crossward.cohort.examples import LABELLED
from crossward.cohort.folds import Fold
from crossward.cohort.settings import NONE, Timing
from crossward.data.schema import OPERAND, Scale
from crossward.data.store import SpillPolicy
from crossward.diagnostics.preflight import preflight
from crossward.errors import InputError
from crossward.evaluation.disclosure import describe_sites
from crossward.evaluation.results import Results
from crossward.extensions import ENCODERS, METHODS, packages_of
from crossward.fitting import distributed
from crossward.fitting.cache import Cache
from crossward.fitting.ensembles import Fit
from crossward.fitting.steps import Experiment, Step
from crossward.machine import Threads, cores, using_threads
from crossward.methods.registry import RECOMMENDED, expand, get_method, is_outside
from crossward.metrics.site_prior import SitePrior
from crossward.model.inputs import InputDefinitions
from crossward.model.model import Model, require_replaceable
from crossward.model.points import fit_points
from crossward.model.printed import fitted_ratios, sole_equation
from crossward.model.profile import Profile
from crossward.model.recalibrate import at_thresholds
from crossward.nn.settings import OUR_ENCODERS
from crossward.outputs import WORK, scratch_in, working_in
from crossward.preprocessing.coverage import known_by_row
from crossward.preprocessing.vocabulary import numeric_scales
from crossward.progress import Progress
from crossward.study import Study

# These have no random state in common, so the fits for the prior can go on beside the model's own.
SIDE_BY_SIDE = ("boosted_trees", "logistic", "additive")


@type_checked
def train(
    study: StudyLike,
    out: str | Path | None = None,
    *,
    method: str | None = None,
    device: str | None = None,
) -> Model:
    """Fit one method on all sites, by default the one that `run` would save.

    With `out` the model is saved there, and an interrupted fit goes on where it stopped. Under
    torchrun, all processes share the fit, and each gets the model.
    """
    study = as_study(study).on_device(device)
    step = Step(method or study.saved_method, None, study.seed)
    if len(expand([step.method])) > 1:
        raise InputError(
            f"{method!r} stands for several methods. Name one: {', '.join(expand([step.method]))}."
        )
    if step.method != RECOMMENDED:
        study = study.with_options(methods=[step.method])
    rank, processes = distributed.launched()
    with ExitStack() as stack:
        if processes > 1:
            distributed.require_shareable(
                step.method, tuning=bool(study.tuning), has_out=out is not None
            )
            stack.enter_context(distributed.joined(study.training.device))
        if rank:
            distributed.fit_together(None, step, Path())
            distributed.wait()
            return Model.load(Path(str(out)), study.training.device)

        work = scratch = None
        if out is not None:
            require_replaceable(out := Path(out).resolve())
            # Beside the model and not in it, so that a copy of the model never holds patient data.
            stack.enter_context(working_in(work := out.with_name(f".{out.name}{WORK}"), out))
            scratch = stack.enter_context(scratch_in(work))
        prepared = prepare(study, SpillPolicy(scratch) if scratch else None)
        study, cohort = prepared.study, prepared.cohort
        if study.network.encoder == "per_code" and cohort.examples.recordings.is_empty():
            stack.enter_context(using_threads(Threads(1)))  # as in `run`, whose model this then is
        preflight(cohort, study, [Fold(NONE, pl.lit(True), pl.lit(False))])
        cache = Cache.of(cohort, study, work) if work else None
        experiment = Experiment(cohort.examples, study, cache, cohort.calendar)
        *tunings, _ = steps = experiment.steps(step.method, None)
        progress = Progress(sum(map(experiment.cost, steps)))
        for tuning in tunings:
            with progress.step(str(tuning), experiment.cost(tuning)) as update:
                experiment.take(tuning, update)
        prior = None
        if step.method in SIDE_BY_SIDE and cores() > 1:
            thread = stack.enter_context(ThreadPoolExecutor(1))
            prior = thread.submit(copy_context().run, experiment.learning_prior(step.method))
        with progress.step(str(step), experiment.cost(step)) as update:
            if scratch and processes > 1:
                fit = distributed.fit_together(experiment, step, scratch, update)
            else:
                fit = experiment.fit(step, update)
        model = model_of(fit, prior.result() if prior else experiment.prior(fit), prepared)
        if out is not None and work:
            model.save(out)
            shutil.rmtree(work / "fits", ignore_errors=True)
        if processes > 1:
            distributed.wait()
    return model


def model_of(
    fit: Fit, prior: SitePrior, prepared: Prepared, results: Results | None = None
) -> Model:
    """With the `results` of a run, its card has the scores of its method at the held-out sites."""
    study, task, cohort = prepared.study, prepared.task, prepared.cohort
    method = fit.predictor.method
    tested = results and results.scores[method]["external"]
    vocabulary = fit.features.vocabulary
    unknown = known_by_row(cohort.sample, vocabulary).unknown.mean()
    about = {
        "name": study.name,
        "outcome": task.outcome_in_words,
        "outcome_name": task.outcome_with(study.labels),
        "labels": study.labels,
        "intended_use": study.intended_use,
        "simulated": study.simulated,
        "criteria": prepared.settings["include"],
        "audit": prepared.findings,
        "hold_out": study.hold_out,
        "choice": fit.notes.get("choice"),
        "strength": fit.notes.get("strength"),
        "prior": prior,
        "packages": _outside_packages(fit, study),
        "sites": describe_sites(cohort.judged, cohort.outcome),
        "thresholds": _thresholds(fit, prepared, results),
        "ratios": fitted_ratios(fit, cohort.examples),
        "points": fit_points(fit.predictor, cohort.examples, cohort.schema),
        "trained_at": cohort.sites["site"].to_list(),
        "external": _external(results, method) if results and tested else None,
    }
    return Model(
        fit.predictor,
        fit.features,
        Timing.of(task),
        InputDefinitions.of(prepared.sources),
        cohort.schema.for_model(
            vocabulary.variables, round(float(unknown), 3), _operand_scales(cohort)
        ),
        Profile.of(fit.predictor, fit.features, cohort.examples),
        about,
    )


def _thresholds(fit: Fit, prepared: Prepared, results: Results | None) -> dict[str, Any]:
    """From the run's test patients, or else from the validation rows."""
    if results:
        detail = results.detail[fit.predictor.method]
        where = (
            "the held-out sites"
            if detail["split"] == "external"
            else "test patients at the training sites"
        )
        return {"on": where, "rows": detail["thresholds"]}
    rows = prepared.cohort.examples.filter(LABELLED & (pl.col("part") == "validation"))
    is_unseen = not sole_equation(fit.predictor)
    logits = replace(fit.predictor, predictor=fit.predictor.first_members).predict(rows).logits
    judged = rows.rows.with_columns(**fit.features.outcome.columns(logits))
    return {
        "on": "validation patients at the training sites"
        if is_unseen
        else "patients that it was trained on",
        "rows": at_thresholds(judged, rows.outcome, prepared.study.thresholds),
    }


def _outside_packages(fit: Fit, study: Study) -> dict[str, str]:
    methods = {member.method for _, member in fit.predictor.members}
    encoders = {study.network.encoder, study.signals.encoder, study.images.encoder}
    encoders = encoders.difference(*OUR_ENCODERS.values())
    has_network = any(get_method(name).neural for name in methods)
    return packages_of(METHODS, filter(is_outside, methods)) | packages_of(
        ENCODERS, encoders if has_network else ()
    )


def _operand_scales(cohort: Cohort) -> dict[str, Scale]:
    inputs = cohort.overview.events.filter(pl.col("code").str.contains(OPERAND, literal=True))
    numbers = [code for code, v in cohort.schema.variables.items() if v.kind == "number"]
    return numeric_scales(
        cohort.overview.beside(inputs.filter(pl.col("code").is_in(numbers)), "subject")
    )


def _external(results: Results, method: str) -> dict[str, Any]:
    def of(own: Any) -> dict[str, Any]:
        return {"scores": own["scores"][method], **own["detail"][method]}

    return of(results) | {"outputs": {name: of(own) for name, own in results.outputs.items()}}

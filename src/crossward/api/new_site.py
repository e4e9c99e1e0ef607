"""`crossward shift`, `recalibrate`, `adapt`, `stress` and `monitor`: a model at another site."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossward.api.prepare import StudyLike, as_study, periods_are_pooled
from crossward.api.site_data import SiteData, scorable, warn_if_several_sites
from crossward.arguments import type_checked
from crossward.cohort.settings import Timing
from crossward.data.schema import without_operands
from crossward.diagnostics.leaks import likely_leaks, stop_on_leaks, suspected
from crossward.diagnostics.monitor import USUAL_BASELINES, watch
from crossward.diagnostics.shift import compare
from crossward.diagnostics.stress import stress_test
from crossward.errors import InputError, quoted
from crossward.evaluation.disclosure import shown_count
from crossward.evaluation.results import Destination, Results
from crossward.fitting.updates import UPDATES
from crossward.machine import Threads, using_threads
from crossward.model.adapt import adapted
from crossward.model.model import Model, ModelLike, as_model, require_replaceable
from crossward.model.recalibrate import to_outcomes, to_prevalence
from crossward.outputs import scratch_beside
from crossward.progress import Progress
from crossward.study import Study


@type_checked
def shift(model: ModelLike, study: StudyLike, out: str | Path | None = None) -> Results:
    """How each site in the study differs from the model's training data. Needs no outcomes."""
    study, destination, model = as_study(study), Destination(out, "shift"), as_model(model)
    examples = SiteData(model, study, outcomes=False, sample=True).examples(any_unit=True)
    # Values that `predict` would refuse stay in, since they are what there is to find.
    found = compare(model, replace(examples, events=without_operands(examples.events)))
    found.verdict["cautions"] += periods_are_pooled(study, "shift")
    return destination.deliver(Results.of("shift", **_about(model, study), **found))


@type_checked
def recalibrate(
    model: ModelLike,
    study: StudyLike,
    out: str | Path | None = None,
    *,
    slope: bool = False,
    prevalence: float | None = None,
) -> Model:
    """A new model whose risks fit the study's site. The last of its `recalibrations` says how well.

    It fits an intercept, and with `slope` a slope too. With `prevalence` it needs no outcomes.
    """
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(f"--prevalence is {prevalence}, but must lie between 0 and 1, as in 0.08.")
    if prevalence is not None and slope:
        raise InputError("A prevalence can fix only the intercept. Leave out --slope.")
    study, model = as_study(study), as_model(model)
    _require_new_folder(model, out)
    if prevalence is None and study.task is None:
        raise InputError(
            "recalibrate needs outcomes or a rate. Add a `task`, or give --prevalence."
        )
    with scratch_beside(out) as folder:
        examples = SiteData(model, study, outcomes=prevalence is None, folder=folder).examples()
        examples = scorable(model, examples, study)
        warn_if_several_sites(examples, "The risks are fitted to")
        if prevalence is None:
            model = to_outcomes(model, examples, slope=slope)
        else:
            model = to_prevalence(model, examples, prevalence)
    if out is not None:
        model.save(out)
    return model


@type_checked
def adapt(
    model: ModelLike,
    study: StudyLike,
    out: str | Path | None = None,
    *,
    updates: Sequence[str] | None = None,
) -> Model:
    """A new model, with the updates that the study's own outcomes support.

    The last of its `recalibrations` says what was done, and how well it works. `updates` limits the
    choice to some of boost, fine_tune and local.
    """
    names = [updates] if isinstance(updates, str) else list(UPDATES if updates is None else updates)
    for name in (name for name in names if name not in UPDATES):
        raise InputError(f"--updates has {name!r}, but takes only {quoted(UPDATES)}.")
    study, model = as_study(study), as_model(model)
    _require_new_folder(model, out)
    if study.task is None:
        raise InputError("adapt needs the site's own outcomes. Add a `task` to the study.")
    if not (model.timing.predict_at or model.vocabulary.timed):  # local events need a time
        model = replace(model, timing=Timing.of(study.task))
    with scratch_beside(out) as folder, using_threads(Threads(1)):
        wider, offered = SiteData(
            model, study, outcomes=True, folder=folder, more=True
        ).with_new_inputs()
        examples = scorable(wider, offered, study)
        warn_if_several_sites(examples, "The model is adapted to")
        leaks = likely_leaks(examples.sample())
        cautions = [*stop_on_leaks(leaks, study.accept), *suspected(leaks)]
        if left_out := len(offered) - len(examples):
            cautions.append(
                f"{shown_count(left_out)} rows were left out, since `predict` gives them no risk."
            )
        with Progress(1).step("adapting", 1) as progress:
            model = adapted(model, wider, examples, names, cautions, progress)
    if out is not None:
        model.save(out)
    return model


@type_checked
def stress(model: ModelLike, study: StudyLike, out: str | Path | None = None) -> Results:
    """Score the model after planted changes of practice. With a `task`, also show what is lost."""
    study, destination, model = as_study(study), Destination(out, "stress"), as_model(model)
    examples = SiteData(model, study, outcomes=study.task is not None, sample=True).examples()
    examples = scorable(model, examples, study)
    return destination.deliver(
        Results.of("stress", **_about(model, study), **stress_test(model, examples))
    )


@type_checked
def monitor(
    model: ModelLike,
    study: StudyLike,
    out: str | Path | None = None,
    *,
    by: str = "month",
    baseline: int | None = None,
    threshold: float | None = None,
) -> Results:
    """One hospital's inputs, risks and outcomes in each week, month or quarter, against its first ones.

    `baseline` is how many periods those are. A risk at or above the `threshold` counts as an alert.
    """
    if by not in USUAL_BASELINES:
        raise InputError(f"--by is {by!r}, but must be one of {', '.join(USUAL_BASELINES)}.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"--threshold is {threshold}, but must lie between 0 and 1, as in 0.2.")
    study, destination, model = as_study(study), Destination(out, "monitor"), as_model(model)
    site = SiteData(model, study, outcomes=study.task is not None, by=by)
    examples = site.examples(any_unit=True)
    warn_if_several_sites(examples, "The charts are of")
    threshold = threshold or next(iter(study.thresholds), None)
    found = watch(model, examples, study.accept, by, baseline, threshold)
    return destination.deliver(Results.of("monitor", **_about(model, study), **found))


def _about(model: Model, study: Study) -> dict[str, Any]:
    return {"name": study.name, "simulated": study.simulated, "model": model.facts()}


def _require_new_folder(model: Model, out: str | Path | None) -> None:
    if out is not None:
        if model.folder and Path(out).resolve().is_relative_to(model.folder.resolve()):
            raise InputError(f"--out is {out}, but the old model is kept whole. Name a new folder.")
        require_replaceable(Path(out))

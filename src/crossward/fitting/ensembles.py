"""Fitting any method the same way: features, then each member of its ensemble, each calibrated."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from crossward.cohort.also import other_outcomes
from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.groups import merge_environments
from crossward.cohort.splits import is_trainable, require_trainable, rotated
from crossward.errors import TrainingError
from crossward.fitting.cache import Cache
from crossward.fitting.predictors import Calibrated, Ensemble
from crossward.methods.contract import Job, Method, Notes
from crossward.methods.registry import is_outside
from crossward.methods.settings import MethodSettings
from crossward.metrics.recalibration import Calibrator
from crossward.outcomes.vector import Vector
from crossward.preprocessing.features import Features
from crossward.preprocessing.modalities.settings import ModalitySettings
from crossward.progress import OnProgress, ignore, part_of

MEMBERS = 3
MANY_OUTCOMES = 2000  # with more, an ensemble costs more and has less chance variation to remove
SEED_STEP = 1_000_003
SIZE_DEPENDS_ON: Any = {"ensemble": True, "network": {"encoder"}}  # the settings in `ensemble_size`


class Fit(NamedTuple):
    """The notes are those of the first member, which leaves the validation rows out of training."""

    predictor: Calibrated
    features: Features
    notes: Notes


def fit_ensemble(
    method: Method,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: OnProgress = ignore,
    cache: Cache | None = None,
    scratch: Path | None = None,
) -> Fit:
    """Members that the cache has are not fitted again, unless the fit has a `scratch` of its own.

    So the fit without sites A and B serves the inner folds of both.
    """
    require_trainable(examples.rows, examples.outcome)
    size = 1 if method.fits_once(_options(method, settings)) else ensemble_size(examples, settings)
    fits = []
    seed *= method.random or not examples.recordings.is_empty()
    for number in range(size):
        if not is_trainable(rotated(examples.rows, number), examples.outcome):
            continue
        own = part_of(progress, number, size)
        fit = partial(fit_member, method, examples, settings, seed, number, own, cache)
        if cache and method.load and not scratch:
            key = {"fit": method.name, "member": number, "rows": examples.digest, "seed": seed}
            key |= {"settings": depends_on(method, settings), "outcome": examples.outcome.to_json()}
            fits.append(_through_cache(cache, key, fit, settings.training.device))
        else:
            fits.append(fit(scratch and scratch / str(number)))
    predictor, features, notes = fits[0]
    if len(fits) > 1:
        predictor = Calibrated(Ensemble.mean([fit.predictor for fit in fits]), method.name)
    return Fit(predictor, features, notes | {"members": len(fits)})


def fit_member(
    method: Method,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    number: int,
    progress: OnProgress = ignore,
    cache: Cache | None = None,
    scratch: Path | None = None,
) -> Fit:
    """One fit. It stops and calibrates on validation rows of its own, and trains on the others."""
    own, training, validation = member_parts(examples, number, settings)
    outcome, options = examples.outcome, _options(method, settings)
    features, notes = features_of(examples, settings), Notes()

    def fitted(training: Examples) -> Calibrated:
        merged = merge_environments(training.rows, outcome, settings.training.batch_size)
        environments = (
            part.rows["environment"].replace_strict(merged, default=-1).to_numpy()
            for part in (training, validation)
        )
        job = Job(
            own,
            training,
            validation,
            features,
            next(environments),
            next(environments),
            settings,
            options,
            seed + SEED_STEP * number,
            progress,
            scratch,
            cache.files if cache else None,
            notes,
            other_outcomes(training, validation) if method.uses_also else None,
        )
        return Calibrated(method.fit(job), method.name)

    if method.fits_once(options):
        calibrator = Calibrator()
        if outcome.has_interval:
            logits = fitted(training).predict(validation).logits
            calibrator = outcome.with_interval(calibrator, logits, validation.targets)
        whole = examples.subset(LABELLED & (pl.col("part") != "test")).thinned(
            settings.max_training_rows
        )
        return Fit(fitted(whole).recalibrated(calibrator), features, notes)

    raw = fitted(training)
    unseen = raw.predict(validation).logits, validation.targets
    if unseen[0].shape[1:] != outcome.direction.shape:
        raise TrainingError(f"The method {method.name!r} did not give the outcome's logits.")
    if is_outside(method.name):
        _require_independent_rows(raw, validation)
    calibrator = outcome.calibrator(*unseen, broad=not method.gives_log_odds)
    if isinstance(outcome, Vector):
        # A model that may have learned its rows by heart is levelled on the others alone.
        seen = training.sample() if method.gives_log_odds else validation
        calibrator = outcome.finished(calibrator, unseen, (raw.predict(seen).logits, seen.targets))
    return Fit(raw.recalibrated(calibrator), features, notes)


def _options(method: Method, settings: MethodSettings) -> Any:
    return method.settings and settings.section(method.name)


def _require_independent_rows(predictor: Calibrated, examples: Examples) -> None:
    part = next(examples.parts())
    together, apart = (predictor.predict(rows).logits for rows in (part, part.slice(0, 3)))
    if not np.allclose(together[:3], apart, 1e-3, 1e-3 * together.std()):
        raise TrainingError(
            f"The method {predictor.method!r} gives a row a score that depends on the other rows, "
            "or on chance. Mend its package."
        )


def features_of(examples: Examples, settings: MethodSettings) -> Features:
    """All members and methods share those of the first member's training rows."""
    modalities = settings.model_dump_json(include=set(ModalitySettings.model_fields))
    return examples.remembered(
        ("features", modalities, settings.max_training_rows),
        lambda: Features.fit(member_parts(examples, 0, settings)[1].sample(), settings),
    )


def member_parts(
    examples: Examples, number: int, settings: MethodSettings
) -> tuple[Examples, Examples, Examples]:
    """All the examples with a member's parts, then its labelled training and validation rows."""
    own = examples.with_rows(rotated(examples.rows, number))

    def part(name: str, most: int) -> Examples:
        def compute() -> Examples:
            keep = own.rows.select(LABELLED & (pl.col("part") == name)).to_series()
            return examples.subset(keep, own.rows).thinned(most, number)

        return examples.remembered((name, number, most), compute)

    most = settings.max_training_rows
    return own, part("training", most), part("validation", most // 2)


def depends_on(method: Method, settings: MethodSettings) -> dict[str, Any]:
    """The settings that one member of a method depends on. A change elsewhere keeps it."""
    sections = {method.name, "max_training_rows", *method.reads, *ModalitySettings.model_fields}
    return settings.model_dump(
        mode="json", include=sections, exclude={"training": {"checkpoint_seconds"}}
    )


def ensemble_size(examples: Examples, settings: MethodSettings) -> int:
    """The same for every method. By default there is one member wherever a fit is slow."""
    quick = (
        examples.recordings.is_empty()
        and settings.network.encoder == "per_code"
        and examples.outcome.effective_size(examples.rows.filter(part="training")) < MANY_OUTCOMES
    )
    return settings.ensemble.members or (MEMBERS if quick else 1)


def _through_cache(
    cache: Cache, key: dict[str, Any], fit: Callable[[Path], Fit], device: str
) -> Fit:
    path, made = cache.path(key), list[Fit]()

    def make(folder: Path) -> Notes:
        made.append(new := fit(path.with_suffix(".unfinished")))
        new.features.save(folder, portable=False)
        new.predictor.save(folder)
        return new.notes

    notes = cache.result(key, make)
    if made:
        shutil.rmtree(path.with_suffix(".unfinished"), ignore_errors=True)
        return made[0]
    features = Features.load(path, portable=False)
    return Fit(Calibrated.load(path, features, device), features, notes)

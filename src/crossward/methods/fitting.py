"""Fitting any method the same way: features, then each member of its ensemble, each calibrated."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.splits import is_trainable, rarer_class, require_trainable, rotated
from crossward.features.environments import merge_environments
from crossward.features.fitted import Features
from crossward.features.modalities.settings import ModalitySettings
from crossward.methods.blend import Blend
from crossward.methods.contract import Context, Job
from crossward.methods.fitted import Fitted
from crossward.methods.registry import get_method
from crossward.methods.settings import MethodSettings
from crossward.metrics.recalibration import fit_calibration
from crossward.outputs import staged
from crossward.progress import OnProgress, part_of

Notes = dict[str, Any]
ALONE = Context()

MEMBERS = 3
MANY_OUTCOMES = 2000  # with more, an ensemble costs more and has less chance variation to remove
SEED_STEP = 1_000_003


def fit_method(
    name: str,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: OnProgress = lambda share: None,
    context: Context = ALONE,
) -> tuple[Fitted, Notes]:
    """The notes are those of the first member, which leaves the validation rows out of training."""
    return _ensemble(MemberFit(name, examples, settings, seed, progress, context), MemberFit.make)


def fit_once(
    name: str,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: OnProgress,
    context: Context,
) -> tuple[Fitted, Notes]:
    """`fit_method`, but for the members that the store has.

    The fit without sites A and B serves the inner folds of both, and a method's own fit serves a blend.
    """
    return _ensemble(MemberFit(name, examples, settings, seed, progress, context), MemberFit.stored)


def depends_on(name: str, settings: MethodSettings) -> dict[str, Any]:
    """The settings that one member of a method depends on. A change elsewhere keeps it."""
    sections = {*get_method(name).reads, *ModalitySettings.model_fields}
    return settings.model_dump(
        mode="json", include=sections, exclude={"training": {"checkpoint_seconds"}}
    )


def ensemble_size(examples: Examples, settings: MethodSettings) -> int:
    """The same for every method. By default there is one member wherever a fit is slow."""
    if settings.ensemble.members:
        return settings.ensemble.members
    quick = (
        examples.recordings.is_empty()
        and settings.network.encoder == "per_code"
        and rarer_class(examples.rows.filter(part="training")) < MANY_OUTCOMES
    )
    return MEMBERS if quick else 1


@dataclass(frozen=True)
class MemberFit:
    """One fit. It stops and calibrates on validation rows of its own, and trains on the others."""

    name: str
    examples: Examples
    settings: MethodSettings
    seed: int
    progress: OnProgress
    context: Context
    number: int = 0

    def make(self) -> tuple[Fitted, Notes]:
        training, validation = _split(self.examples, self.number)
        merged = merge_environments(training.rows, self.settings.training.batch_size)
        scratch = self.context.scratch and self.context.scratch / str(self.number)
        job = Job(
            examples=_view(self.examples, self.number),
            training=training,
            validation=validation,
            features=self._features(),
            environment=training.rows["environment"].replace_strict(merged).to_numpy(),
            validation_environment=validation.rows["environment"]
            .replace_strict(merged, default=-1)
            .to_numpy(),
            settings=self.settings,
            seed=self.seed + SEED_STEP * self.number,
            progress=self.progress,
            context=replace(self.context, scratch=scratch),
        )
        method = get_method(self.name)
        fitted = Fitted(self.name, job.features, method.fit(job))
        if not method.blends:
            line = fit_calibration(fitted.log_odds(validation), validation.labels)
            fitted = fitted.recalibrated(line)
        return fitted, job.notes

    def stored(self) -> tuple[Fitted, Notes]:
        if (store := self.context.store) is None:
            return self.make()
        random = get_method(self.name).random or not self.examples.recordings.is_empty()
        seed = self.seed if random else 0
        path = store.path(
            fit=self.name,
            member=self.number,
            rows=self.examples.digest,
            seed=seed,
            settings=depends_on(self.name, self.settings),
            among=list(self.context.among.items()),
            calendar=self.context.calendar,
        )
        with store.claim(path):
            if (notes := store.read(path / "notes.json")) is not None:
                return Fitted.load(path, self.settings.training.device, portable=False), notes
            scratch = path.with_suffix(".unfinished")
            context = replace(self.context, scratch=scratch)
            fitted, notes = replace(self, seed=seed, context=context).make()
            with staged(path) as folder:
                folder.mkdir()
                fitted.save(folder, portable=False)
                (folder / "notes.json").write_text(json.dumps(notes), encoding="utf-8")
            shutil.rmtree(scratch, ignore_errors=True)
        return fitted, notes

    def _features(self) -> Features:
        """All members and methods share those of the first member's training rows."""
        modalities = self.settings.model_dump_json(include=set(ModalitySettings.model_fields))
        return self.examples.remembered(
            ("features", modalities),
            lambda: Features.fit(_split(self.examples, 0)[0].sample(), self.settings),
        )


def _ensemble(
    first: MemberFit, fit: Callable[[MemberFit], tuple[Fitted, Notes]]
) -> tuple[Fitted, Notes]:
    rows = first.examples.rows
    require_trainable(rows)
    if get_method(first.name).blends:
        return fit(first)
    size = ensemble_size(first.examples, first.settings)
    numbers = [number for number in range(size) if is_trainable(rotated(rows, number))]
    fits = [
        fit(replace(first, number=number, progress=part_of(first.progress, number, size)))
        for number in numbers
    ]
    fitted, notes = fits[0]
    if len(fits) > 1:
        members = [
            replace(one.members[0], number=number, weight=1 / len(fits))
            for number, (one, _) in zip(numbers, fits, strict=True)
        ]
        fitted = Fitted(first.name, fitted.features, Blend(members))
    return fitted, notes | {"members": len(fits)}


def _view(examples: Examples, number: int) -> Examples:
    """With a member's parts. The first gets no copy, which would forget the features."""
    return examples.with_rows(rotated(examples.rows, number)) if number else examples


def _split(examples: Examples, number: int) -> tuple[Examples, Examples]:
    """A member's labelled training and validation rows."""

    def split() -> tuple[Examples, Examples]:
        own = _view(examples, number)
        training, validation = (
            own.filter(LABELLED & (pl.col("part") == part)) for part in ("training", "validation")
        )
        return training, validation

    return examples.remembered(("split", number), split)

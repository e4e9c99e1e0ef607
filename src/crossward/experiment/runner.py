"""Every fit of a study, in order, less those that are already finished."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.examples import Examples
from crossward.cohort.settings import NONE
from crossward.experiment.fits import run_fit, scored_rows
from crossward.experiment.folds import Fold
from crossward.experiment.settings import ExperimentSettings
from crossward.experiment.store import Store
from crossward.experiment.tuning import tune
from crossward.features.modalities.settings import ModalitySettings
from crossward.methods.fitted import Fitted, fit_method
from crossward.methods.registry import get_method
from crossward.outputs import checksum, files_under, staged
from crossward.progress import Progress

log = logging.getLogger(__name__)

Update = Callable[[float], None]


@dataclass(frozen=True)
class Step:
    """One fit, or one method's tuning. With no `fold` it is for the model that is saved."""

    method: str
    fold: Fold | None
    seed: int
    tunes: bool = False

    @property
    def kind(self) -> str:
        return f"tuning {self.method}" if self.tunes else self.method

    @property
    def label(self) -> str:
        if self.fold is None:
            return f"{self.kind} on all sites"
        where = "" if self.fold.held_out == NONE else f", {self.fold.held_out!r} held out"
        return f"{self.kind}{where}, seed {self.seed}"


class Runner:
    def __init__(self, cohort: Cohort, settings: ExperimentSettings, folder: Path) -> None:
        self.cohort, self.settings = cohort, settings
        self.store = Store(folder, cohort.fingerprint)
        folders = [Path(s.pretrained) for s in (settings.images, settings.notes) if s.pretrained]
        self._backbones = [checksum(file) for folder in folders for file in files_under(folder)]

    def run(self, folds: list[Fold]) -> None:
        """Each method on each fold and seed, then the first method on all sites."""
        steps = [
            step for fold in folds for m in self.settings.methods for step in self._steps(m, fold)
        ]
        steps += self._steps(self.settings.methods[0], None)
        pending = [step for step in steps if not self._is_finished(step)]
        if len(pending) < len(steps):
            log.info(f"Resuming: {len(steps) - len(pending)} of {len(steps)} fits are finished.")
        tuning = self.settings.tuning
        budget = tuning.trials * tuning.folds if tuning else 1
        costs = {s.kind: get_method(s.method).cost * (budget if s.tunes else 1) for s in steps}
        progress = Progress([step.kind for step in pending], costs)
        for step in pending:
            with progress.step(step.kind, step.label) as update:
                self._do(step, update)

    def final_model(self) -> Fitted:
        return Fitted.load(self._path(Step(self.settings.methods[0], None, self.settings.seed)))

    def collect(self, folds: list[Fold]) -> tuple[pl.DataFrame, list[dict[str, Any]]]:
        """Every prediction, and what each fit noted."""
        predictions, notes = [], []
        for method in self.settings.methods:
            for fold in folds:
                split = (
                    pl.when(fold.external).then(pl.lit("external")).otherwise(pl.lit("internal"))
                )
                rows = self.cohort.examples.rows.filter(scored_rows(fold)).with_columns(split=split)
                for seed in self.settings.training_seeds:
                    fit = self.store.read(self._path(Step(method, fold, seed)))
                    name = {"method": method, "seed": seed, "held_out": fold.held_out}
                    columns = {key: pl.lit(value) for key, value in name.items()}
                    risks = {key: pl.Series(r, dtype=pl.Float64) for key, r in fit["risks"].items()}
                    predictions.append(rows.with_columns(**columns, **risks))
                    notes.append(name | fit["notes"] | {"tuning": self._tuned(method, fold)})
        return pl.concat(predictions, how="diagonal"), notes

    def _steps(self, method: str, fold: Fold | None) -> list[Step]:
        first = self.settings.seed
        tuning = [Step(method, fold, first, tunes=True)] if self.settings.tuning else []
        seeds = self.settings.training_seeds if fold else [first]
        return tuning + [Step(method, fold, seed) for seed in seeds]

    def _path(self, step: Step) -> Path:
        sections = {
            *get_method(step.method).reads,
            *ModalitySettings.model_fields,
            "tuning",
            "seed",
            "hold_out",
        }
        return self.store.path(
            kind=step.kind,
            seed=step.seed,
            held_out=step.fold and step.fold.held_out,
            calendar=self.cohort.calendar,
            backbones=self._backbones,
            settings=self.settings.model_dump(mode="json", include=sections),
        )

    def _is_finished(self, step: Step) -> bool:
        path = self._path(step)
        return path.is_dir() or self.store.read(path) is not None

    def _tuned(self, method: str, fold: Fold | None) -> dict[str, Any] | None:
        return self.store.read(self._path(Step(method, fold, self.settings.seed, tunes=True)))

    def _do(self, step: Step, update: Update) -> None:
        examples, path = self.cohort.examples, self._path(step)
        if step.tunes and self.settings.tuning:
            visible = (
                examples.filter(step.fold.for_fitting) if step.fold else for_final_fit(examples)
            )
            tuned = tune(
                step.method,
                visible,
                self.settings,
                self.settings.tuning,
                step.seed,
                update,
                calendar=self.cohort.calendar,
            )
            self.store.write(path, tuned)
            return
        chosen = self._tuned(step.method, step.fold) or {"chosen": {}}
        settings = self.settings.changed(chosen["chosen"])
        if step.fold:
            self.store.write(
                path, run_fit(step.method, examples, step.fold, settings, step.seed, update)
            )
            return
        fitted, _ = fit_method(step.method, for_final_fit(examples), settings, step.seed, update)
        with staged(path) as folder:
            folder.mkdir()
            fitted.save(folder)


def for_final_fit(examples: Examples) -> Examples:
    """The saved model is not tested, so the internal test rows join its training."""
    rows = examples.rows.with_columns(pl.col("part").replace("test", "training"))
    return replace(examples, rows=rows)

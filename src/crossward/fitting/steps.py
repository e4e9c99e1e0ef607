"""A study as steps. Any process that has the examples and the cache can take any of them."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from crossward.cohort.examples import Examples
from crossward.cohort.folds import Fold, outer_folds
from crossward.cohort.settings import NONE
from crossward.fitting.between_sites import learn_prior
from crossward.fitting.cache import Cache, once
from crossward.fitting.ensembles import (
    SIZE_DEPENDS_ON,
    Fit,
    depends_on,
    ensemble_size,
    fit_ensemble,
)
from crossward.fitting.held_out import FoldView, HeldOut, score_fold
from crossward.fitting.local_trials import FIXED_ROWS, Trial, TrialPoint, affordable, run_trial
from crossward.fitting.selection import recommend
from crossward.fitting.settings import ExperimentSettings
from crossward.fitting.tuning import Tuned, tune
from crossward.methods.contract import Method
from crossward.methods.registry import RECOMMENDED, candidates, get_method
from crossward.metrics.site_prior import SitePrior
from crossward.progress import OnProgress, ignore

RECOMMENDING_COST = 10
TRIALS_SHARE = 0.25  # of the cost of the fits


class Step(NamedTuple):
    """One fit, one method's tuning, or a `trial` of adapting a fit at its held-out site.

    With nothing `held_out` it is for the model that is saved.
    """

    method: str
    held_out: str | None
    seed: int
    tunes: bool = False
    trial: Trial | None = None

    def __str__(self) -> str:
        if self.trial:
            return f"adapting at {self.trial.site!r}, draw {self.trial.draw + 1}"
        kind = f"tuning {self.method}" if self.tunes else self.method
        if self.held_out is None:
            return f"{kind} on all sites"
        where = "" if self.held_out == NONE else f", {self.held_out!r} held out"
        return f"{kind}{where}, seed {self.seed}"


@dataclass
class Experiment:
    """A step that needs another's result takes that step itself, or waits for whoever is taking it.

    `estimators` are methods that only this process has. Their results are never stored.
    """

    examples: Examples
    settings: ExperimentSettings
    cache: Cache | None = None
    calendar: bool = False  # the sites are periods, so training is on the past
    estimators: Mapping[str, Method] = field(default_factory=dict)
    _results: dict[Step, Any] = field(default_factory=dict)
    _view: FoldView | None = None

    @cached_property
    def folds(self) -> dict[str, Fold]:
        labelled = self.examples.rows.drop_nulls("label")
        folds = outer_folds(labelled, self.settings.hold_out, calendar=self.calendar)
        return {fold.held_out: fold for fold in folds}

    def steps(self, method: str, held_out: str | None) -> list[Step]:
        """Any tuning that the method needs, and then its fits."""
        first = self.settings.seed
        tuned = [m.name for m in self._methods(method) if self.settings.tuning and m.search]
        seeds = [first] if held_out is None else self.settings.training_seeds
        tunings = [Step(name, held_out, first, tunes=True) for name in tuned]
        return [*tunings, *(Step(method, held_out, seed) for seed in seeds)]

    def all_steps(self) -> list[Step]:
        return [*self._fits(), *self.trials]

    @cached_property
    def trials(self) -> dict[Step, float]:
        """Each with its cost."""
        settings, rows = self.settings, len(self.examples) + FIXED_ROWS
        fits = sum(map(self.cost, self._fits())) * ensemble_size(self.examples, settings) * rows
        budget = {None: TRIALS_SHARE * fits, True: math.inf, False: 0}[settings.local_curve]
        return {
            Step(settings.saved_method, fold.held_out, settings.seed, trial=trial): cost / rows
            for fold, trial, cost in affordable(self.examples, list(self.folds.values()), budget)
        }

    def _fits(self) -> list[Step]:
        """Each method on each fold, then the one that is saved. `recommended` reuses others' fits."""
        methods = [*sorted(self.settings.methods, key=RECOMMENDED.__eq__), *self.estimators]
        steps = [step for fold in self.folds for m in methods for step in self.steps(m, fold)]
        return list(dict.fromkeys(steps + self.steps(self.settings.saved_method, None)))

    def cost(self, step: Step) -> float:
        if step.trial:
            return self.trials[step]
        if step.method == RECOMMENDED:
            return RECOMMENDING_COST
        tuning = self.settings.tuning if step.tunes else None
        return self._methods(step.method)[0].cost * (tuning.trials * tuning.folds if tuning else 1)

    def key(self, step: Step) -> dict[str, Any]:
        """All that the step's result depends on, but for the cohort."""
        shared = {"tuning": True, "seed": True, "hold_out": True, **SIZE_DEPENDS_ON}
        shared |= {"recommended": True} if step.method == RECOMMENDED else {}
        return {
            "step": step,
            "study": self.settings.model_dump(mode="json", include=shared),
            "methods": [[m.name, depends_on(m, self.settings)] for m in self._methods(step.method)],
            "calendar": self.calendar,
        }

    def take(self, step: Step, progress: OnProgress = ignore) -> Any:
        """The step's result, from the cache if it is there."""

        def work() -> Tuned | HeldOut | list[TrialPoint] | None:
            view = self.view(step.held_out)
            if step.tunes and (tuning := self.settings.tuning):
                given = view.visible, self.settings, tuning, step.seed, progress, self.cache
                return tune(get_method(step.method), *given, calendar=self.calendar)
            fit = self.fit(step, progress)
            if step.trial:
                return run_trial(fit, self.examples, step.trial)
            # A blend's networks are probed on their own.
            is_probed = step.method != RECOMMENDED and self._methods(step.method)[0].neural
            size = self.settings.training.batch_size
            return score_fold(fit, view, size, is_probed=is_probed) if view.fold else None

        if self.cache and step.method not in self.estimators:
            return once(self.cache, self.key(step), work)
        if step not in self._results:
            self._results[step] = work()
        return self._results[step]

    def fit(self, step: Step, progress: OnProgress = ignore, scratch: Path | None = None) -> Fit:
        """With `scratch`, the fit is made afresh, and keeps its checkpoints there."""
        methods = self._methods(step.method)
        settings = {method.name: self._settings(method.name, step.held_out) for method in methods}
        examples, rest = self.view(step.held_out).visible, (step.seed, progress, self.cache)
        if step.method == RECOMMENDED:
            return recommend(settings, examples, self.settings, *rest, calendar=self.calendar)
        return fit_ensemble(methods[0], examples, settings[step.method], *rest, scratch)

    def prior(self, fit: Fit) -> SitePrior:
        """For the model that is saved."""
        if found := fit.notes.get("prior"):
            return SitePrior(*found)
        return self.learning_prior(fit.predictor.method)()

    def learning_prior(self, method: str) -> Callable[[], SitePrior]:
        given = (
            get_method(method),
            self.view(None).visible,
            self._settings(method, None),
            self.cache,
        )
        return partial(learn_prior, *given, calendar=self.calendar)

    def tuned(self, method: str, held_out: str | None) -> Tuned | None:
        step = self.steps(method, held_out)[0]
        return self.take(step) if step.tunes and method != RECOMMENDED else None

    def view(self, held_out: str | None) -> FoldView:
        """The last one is kept, since its fits share their features."""
        if self._view is None or self._view.held_out != held_out:
            self._view = None  # frees its memory first
            self._view = FoldView(self.examples, None if held_out is None else self.folds[held_out])
        return self._view

    def collect(self, reported: Mapping[str, pl.DataFrame]) -> tuple[pl.DataFrame, list[Any]]:
        """Every prediction, and what each fit noted. All methods share each fold's `reported` rows."""
        predictions, notes = [], []
        methods = [*self.settings.methods, *self.estimators]
        for method, fold in itertools.product(methods, self.folds.values()):
            rows = reported[fold.held_out]
            for seed in self.settings.training_seeds:
                found: HeldOut = self.take(Step(method, fold.held_out, seed))
                name = {"method": method, "seed": seed, "held_out": fold.held_out}
                risks = {key: pl.Series(r, dtype=pl.Float64) for key, r in found["risks"].items()}
                predictions.append(rows.with_columns(method=pl.lit(method), seed=seed, **risks))
                notes.append(name | found["notes"] | {"tuning": self.tuned(method, fold.held_out)})
        return pl.concat(predictions, how="diagonal"), notes

    def _settings(self, method: str, held_out: str | None) -> ExperimentSettings:
        tuned = self.tuned(method, held_out)
        return self.settings.changed(tuned["chosen"] if tuned else {})

    def _methods(self, name: str) -> list[Method]:
        """The method itself, or those that it chooses among."""
        names = candidates(self.settings.methods) if name == RECOMMENDED else [name]
        return [self.estimators.get(name) or get_method(name) for name in names]

"""The steps of a study. Any process that has the examples and the store can take any of them."""

from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from crossward.cohort.examples import Examples
from crossward.cohort.folds import outer_folds
from crossward.cohort.settings import NONE
from crossward.experiment.fits import FoldView, run_fit
from crossward.experiment.settings import ExperimentSettings
from crossward.experiment.tuning import tune
from crossward.methods.contract import Context
from crossward.methods.fitted import Fitted
from crossward.methods.fitting import depends_on, fit_once
from crossward.methods.registry import RECOMMENDED, candidates
from crossward.methods.settings import MethodSettings
from crossward.methods.store import Store
from crossward.progress import OnProgress


class Step(NamedTuple):
    """One fit, or one method's tuning. With nothing `held_out` it is for the model that is saved."""

    method: str
    held_out: str | None
    seed: int
    tunes: bool = False

    @property
    def kind(self) -> str:
        return f"tuning {self.method}" if self.tunes else self.method

    @property
    def label(self) -> str:
        if self.held_out is None:
            return f"{self.kind} on all sites"
        where = "" if self.held_out == NONE else f", {self.held_out!r} held out"
        return f"{self.kind}{where}, seed {self.seed}"


class Steps:
    """A step that needs another's result takes that step itself, or waits for whoever is taking it."""

    def __init__(
        self,
        examples: Examples,
        settings: ExperimentSettings,
        store: Store | None,
        *,
        calendar: bool,
    ) -> None:
        self.examples, self.settings, self.store, self.calendar = (
            examples,
            settings,
            store,
            calendar,
        )
        self._view: FoldView | None = None
        self._tunings: dict[Step, dict[str, Any]] = {}

    def needed(self, method: str, held_out: str | None) -> list[Step]:
        first, seeds = self.settings.seed, self.settings.training_seeds
        tuned = self._among(method) or [method] if self.settings.tuning else []
        return [
            *(Step(name, held_out, first, tunes=True) for name in tuned),
            *(
                Step(method, held_out, seed)
                for seed in (seeds if held_out is not None else [first])
            ),
        ]

    def path(self, step: Step) -> Path:
        assert self.store
        shared: Any = {"tuning": True, "seed": True, "hold_out": True, "ensemble": True}
        shared["network"] = {"encoder"}  # the ensemble's default size follows it
        return self.store.path(
            step=step,
            study=self.settings.model_dump(mode="json", include=shared),
            settings=depends_on(step.method, self.settings),
            among=self._among(step.method),
            calendar=self.calendar,
        )

    def take(self, step: Step, progress: OnProgress = lambda share: None) -> dict[str, Any]:
        """The step's result, from the store if it is there."""
        if self.store is None:
            return self._work(step, progress)
        with self.store.claim(path := self.path(step)):
            if (result := self.store.read(path)) is None:
                self.store.write(path, result := self._work(step, progress))
        return result

    def tuned(self, method: str, held_out: str | None) -> dict[str, Any] | None:
        if not self.settings.tuning or method == RECOMMENDED:
            return None
        if (step := Step(method, held_out, self.settings.seed, tunes=True)) not in self._tunings:
            self._tunings[step] = self.take(step)
        return self._tunings[step]

    def arguments(self, step: Step) -> tuple[Examples, MethodSettings, Context]:
        """What the step's fit is given."""

        def changes(method: str) -> dict[str, Any]:
            return (self.tuned(method, step.held_out) or {"chosen": {}})["chosen"]

        context = Context(
            self.store, self.calendar, {name: changes(name) for name in self._among(step.method)}
        )
        return (
            self.view(step.held_out).visible,
            self.settings.changed(changes(step.method)),
            context,
        )

    def fit(
        self, step: Step, progress: OnProgress = lambda share: None
    ) -> tuple[Fitted, dict[str, Any]]:
        visible, settings, context = self.arguments(step)
        return fit_once(step.method, visible, settings, step.seed, progress, context)

    def view(self, held_out: str | None) -> FoldView:
        """The last one is kept, since its fits share their features."""
        if self._view is None or self._view.held_out != held_out:
            self._view = None  # frees its memory first
            if held_out is None:
                # The saved model is not tested, so the internal test rows join its training.
                rows = self.examples.rows.with_columns(pl.col("part").replace("test", "training"))
                self._view = FoldView(self.examples.with_rows(rows), None)
            else:
                labelled = self.examples.rows.drop_nulls("label")
                folds = outer_folds(labelled, self.settings.hold_out, calendar=self.calendar)
                self._view = FoldView(
                    self.examples, next(f for f in folds if f.held_out == held_out)
                )
        return self._view

    def _among(self, method: str) -> list[str]:
        return candidates(self.settings.methods) if method == RECOMMENDED else []

    def _work(self, step: Step, progress: OnProgress) -> dict[str, Any]:
        view = self.view(step.held_out)
        if step.tunes and (tuning := self.settings.tuning):
            context = Context(self.store, self.calendar)
            return tune(
                step.method, view.visible, self.settings, tuning, step.seed, progress, context
            )
        fitted, notes = self.fit(step, progress)
        return run_fit(fitted, notes, view, self.settings.training.batch_size) if view.fold else {}

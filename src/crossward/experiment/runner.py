"""Every step of a study, less those that are already finished, here or on workers."""

import logging
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import polars as pl

from crossward.cohort.build import Cohort
from crossward.cohort.folds import Fold
from crossward.cohort.shards import save_examples
from crossward.experiment import workers
from crossward.experiment.fits import scored_rows
from crossward.experiment.settings import ExperimentSettings
from crossward.experiment.steps import Step, Steps
from crossward.methods.fitted import Fitted
from crossward.methods.registry import RECOMMENDED, get_method
from crossward.methods.store import Store, versions
from crossward.outputs import checksum, files_under
from crossward.progress import Progress

log = logging.getLogger(__name__)


def store_for(cohort: Cohort, settings: ExperimentSettings, work: Path) -> Store:
    folders = [Path(s.pretrained) for s in (settings.images, settings.notes) if s.pretrained]
    backbones = [checksum(file) for folder in folders for file in files_under(folder)]
    return Store(work / "fits" / cohort.fingerprint[:32], versions() | {"backbones": backbones})


def take_in_turn(steps: Steps, pending: list[Step]) -> None:
    tuning = steps.settings.tuning
    budget = tuning.trials * tuning.folds if tuning else 1
    costs = {s.kind: get_method(s.method).cost * (budget if s.tunes else 1) for s in pending}
    progress = Progress([step.kind for step in pending], costs)
    for step in pending:
        with progress.step(step.kind, step.label) as update:
            steps.take(step, update)


class Runner:
    def __init__(self, cohort: Cohort, settings: ExperimentSettings, work: Path) -> None:
        self.cohort, self.settings = cohort, settings
        self.store = store_for(cohort, settings, work)
        self.steps = Steps(cohort.examples, settings, self.store, calendar=cohort.calendar)

    def run(self, folds: list[Fold], resources: workers.Resources, scratch: Path) -> None:
        """Each method on each fold and seed, then the method that is saved on all sites."""
        methods = sorted(
            self.settings.methods, key=RECOMMENDED.__eq__
        )  # it reuses the others' fits
        needed = [
            step for fold in folds for m in methods for step in self.steps.needed(m, fold.held_out)
        ]
        needed = list(dict.fromkeys(needed + self.steps.needed(self.settings.saved_method, None)))
        pending = [step for step in needed if self.store.read(self.steps.path(step)) is None]
        if len(pending) < len(needed):
            log.info(f"Resuming: {len(needed) - len(pending)} of {len(needed)} fits are finished.")
        if not (resources.parallel and pending):
            take_in_turn(self.steps, pending)
            return
        save_examples(self.cohort.examples, scratch / "examples")
        described = workers.describe(self.steps, scratch / "examples")
        # The longest step goes first, and those that wait on others go last.
        pending.sort(
            key=lambda step: (not step.tunes, step.held_out is not None, step.method == RECOMMENDED)
        )
        with workers.executor(resources) as (pool, threads):
            log.info(f"Sending {len(pending)} fits to the workers.")
            futures = {
                pool.submit(workers.take_step, described, step, threads): step for step in pending
            }
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                log.info(f"[{done}/{len(pending)}] {futures[future].label}: finished")

    def final_model(self) -> Fitted:
        return self.steps.fit(Step(self.settings.saved_method, None, self.settings.seed))[0]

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
                    fit = self.steps.take(Step(method, fold.held_out, seed))
                    name = {"method": method, "seed": seed, "held_out": fold.held_out}
                    columns = {key: pl.lit(value) for key, value in name.items()}
                    risks = {key: pl.Series(r, dtype=pl.Float64) for key, r in fit["risks"].items()}
                    predictions.append(rows.with_columns(**columns, **risks))
                    notes.append(
                        name | fit["notes"] | {"tuning": self.steps.tuned(method, fold.held_out)}
                    )
        return pl.concat(predictions, how="diagonal"), notes

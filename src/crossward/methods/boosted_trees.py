"""LightGBM on each code's summaries."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.features.design import by_code, design_blocks, with_absences
from crossward.features.fitted import Features
from crossward.methods.contract import Job, Method, Prediction
from crossward.settings import FEW

# Lifts every normal score above zero, so that zero can mean "not measured" in a sparse matrix.
OFFSET = 4.0
CHECK_EVERY = 10


@dataclass(frozen=True)
class Trees:
    features: Features
    booster: lightgbm.Booster

    def predict(self, examples: Examples) -> Prediction:
        design = _design(examples, self.features)
        return Prediction(np.asarray(self.booster.predict(design, raw_score=True)))

    def attribute(self, examples: Examples) -> pl.DataFrame:
        """TreeSHAP."""
        blocks = _blocks(examples, self.features)
        parts: Any = self.booster.predict(sparse.hstack(blocks, format="csr"), pred_contrib=True)
        return by_code(parts[:, :-1], blocks, self.features)

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.booster.model_to_string().encode())


def _blocks(examples: Examples, features: Features) -> list[sparse.csr_matrix]:
    return design_blocks(examples, features, lambda values, counts: [values, counts], OFFSET)


def _design(examples: Examples, features: Features) -> sparse.csr_matrix:
    return sparse.hstack(_blocks(examples, features), format="csr")


def fit(job: Job) -> Trees:
    settings = job.settings.trees
    # With rare outcomes a small leaf fits noise, which costs most at an unseen site.
    rate = job.training.labels.mean()
    leaf = max(settings.rows_a_leaf, round(settings.outcomes_a_leaf / min(rate, 1 - rate)))
    parameters = {
        "objective": "binary",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        # A small cohort could not be split at all with the usual leaf size.
        "min_data_in_leaf": min(leaf, max(FEW, len(job.training) // 10)),
        "lambda_l2": settings.ridge,
        "feature_fraction": settings.column_share,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "extra_trees": settings.random_splits,
        "max_bin": 63,
        "zero_as_missing": True,
        "seed": job.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    design, label, weight = with_absences(
        _blocks(job.training, job.features), job.training.labels, job.seed
    )
    training = lightgbm.Dataset(design, label, weight=weight)
    validation = lightgbm.Dataset(_design(job.validation, job.features), job.validation.labels)
    record: dict[str, dict[str, list[float]]] = {}
    booster = lightgbm.train(
        parameters,
        training,
        settings.max_trees,
        valid_sets=[validation],
        valid_names=["validation"],
        callbacks=[
            lightgbm.early_stopping(settings.patience, verbose=False),
            lightgbm.record_evaluation(record),
            lambda state: job.progress(state.iteration / settings.max_trees),
        ],
    )
    losses = list(enumerate(record["validation"]["binary_logloss"], start=1))[::CHECK_EVERY]
    job.notes.update(
        checks=[{"step": step, "validation": float(loss)} for step, loss in losses],
        best_step=booster.best_iteration,
    )
    return Trees(job.features, booster)


def load(folder: Path, features: Features, device: str) -> Trees:
    return Trees(features, lightgbm.Booster(model_str=(folder / "trees.txt").read_text("utf-8")))


METHOD = Method(
    fit,
    load,
    search={
        "trees.leaves": (7, 15, 31, 63),
        "trees.rows_a_leaf": (20, 50, 100, 200),
        "trees.ridge": (0, 10, 30, 100),
        "trees.column_share": (0.1, 0.2, 0.4, 0.7),
        "trees.random_splits": (True, False),
    },
    reads=("trees",),
)

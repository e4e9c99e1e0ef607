"""LightGBM on each code's summaries."""

from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.features.summaries import summary_matrices
from crossward.features.vocabulary import Vocabulary
from crossward.methods.contract import Job, Method, Prediction
from crossward.settings import FEW

# Lifts every normal score above zero, so that zero can mean "not measured" in a sparse matrix.
OFFSET = 4.0
CHECK_EVERY = 10


@dataclass(frozen=True)
class Trees:
    vocabulary: Vocabulary
    booster: lightgbm.Booster

    def predict(self, examples: Examples) -> Prediction:
        features = _features(examples, self.vocabulary)
        return Prediction(np.asarray(self.booster.predict(features, raw_score=True)))

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.booster.model_to_string().encode())


def _features(examples: Examples, vocabulary: Vocabulary) -> sparse.csr_matrix:
    return sparse.hstack(summary_matrices(examples, vocabulary, OFFSET), format="csr")


def fit(job: Job) -> Trees:
    settings = job.settings.trees
    parameters = {
        "objective": "binary",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        # A small cohort could not be split at all with the usual leaf size.
        "min_data_in_leaf": min(settings.rows_a_leaf, max(FEW, len(job.training) // 10)),
        "feature_fraction": settings.column_share,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "zero_as_missing": True,
        "seed": job.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    training, validation = (
        lightgbm.Dataset(_features(examples, job.vocabulary), examples.labels)
        for examples in (job.training, job.validation)
    )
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
    return Trees(job.vocabulary, booster)


def load(folder: Path, vocabulary: Vocabulary) -> Trees:
    return Trees(vocabulary, lightgbm.Booster(model_str=(folder / "trees.txt").read_text("utf-8")))


METHOD = Method(
    fit,
    load,
    search={
        "trees.leaves": (4, 7, 15, 31, 63),
        "trees.rows_a_leaf": (20, 50, 100, 200),
        "trees.column_share": (0.1, 0.3, 0.6),
    },
    reads=("trees",),
)

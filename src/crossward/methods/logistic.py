"""Ridge logistic regression on each code's summaries, its presence and its log count."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from crossward.cohort.examples import Examples
from crossward.features.summaries import summary_matrices
from crossward.features.vocabulary import Vocabulary
from crossward.methods.contract import Job, Method, Prediction

RIDGES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)


@dataclass(frozen=True)
class Logistic:
    vocabulary: Vocabulary
    weights: list[float]
    intercept: float

    def predict(self, examples: Examples) -> Prediction:
        features = _features(examples, self.vocabulary)
        return Prediction(features @ np.array(self.weights) + self.intercept)

    def save(self, folder: Path) -> None:
        fitted = {"weights": self.weights, "intercept": self.intercept}
        (folder / "logistic.json").write_text(json.dumps(fitted), encoding="utf-8")


def _features(examples: Examples, vocabulary: Vocabulary) -> sparse.csr_matrix:
    """An absent value is 0, the training median."""
    values, counts = summary_matrices(examples, vocabulary)
    log_counts = counts.copy()
    log_counts.data = np.log(counts.data)
    return sparse.hstack([values, counts.sign(), log_counts], format="csr", dtype=np.float64)


def fit(job: Job) -> Logistic:
    training = _features(job.training, job.vocabulary)
    validation = _features(job.validation, job.vocabulary)
    ridges = (job.settings.logistic.ridge,) if job.settings.logistic.ridge else RIDGES
    regression = LogisticRegression(max_iter=2000, warm_start=True)
    path: list[tuple[float, float, Logistic]] = []
    for ridge in ridges:
        regression.set_params(C=1 / (ridge * len(job.training))).fit(training, job.training.labels)
        loss = log_loss(job.validation.labels, regression.predict_proba(validation), labels=[0, 1])
        weights, intercept = regression.coef_[0].tolist(), float(regression.intercept_[0])
        path.append((loss, ridge, Logistic(job.vocabulary, weights, intercept)))
        job.progress(len(path) / len(ridges))
        if len(path) > 2 and loss > path[-2][0] > path[-3][0]:
            break
    _, job.notes["ridge"], best = min(path, key=lambda entry: entry[0])
    return best


def load(folder: Path, vocabulary: Vocabulary) -> Logistic:
    return Logistic(vocabulary, **json.loads((folder / "logistic.json").read_bytes()))


METHOD = Method(fit, load, search={"logistic.ridge": RIDGES}, reads=("logistic",))

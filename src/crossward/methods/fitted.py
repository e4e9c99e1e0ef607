"""Fitting any method the same way: features, environments, the method, then calibration."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from crossward.cohort.examples import Examples
from crossward.errors import InputError
from crossward.features.environments import merge_environments
from crossward.features.fitted import Features
from crossward.methods.contract import Job, Predictor
from crossward.methods.registry import get_method
from crossward.methods.settings import MethodSettings
from crossward.metrics.recalibration import fit_calibration


@dataclass(frozen=True)
class Fitted:
    method: str
    features: Features
    predictor: Predictor
    calibration: tuple[float, float]  # intercept and slope on the log odds

    def predict(self, examples: Examples) -> tuple[np.ndarray, np.ndarray | None]:
        """Risks, and embeddings if the method has them."""
        logits, embedding = self.predictor.predict(examples)
        intercept, slope = self.calibration
        return expit(intercept + slope * logits.astype(np.float64)), embedding

    def log_odds(self, examples: Examples) -> np.ndarray:
        intercept, slope = self.calibration
        return intercept + slope * self.predictor.predict(examples).logits.astype(np.float64)

    def save(self, folder: Path) -> None:
        fitted = {
            "method": self.method,
            "calibration": self.calibration,
        }
        (folder / "fitted.json").write_text(json.dumps(fitted), encoding="utf-8")
        self.features.save(folder)
        self.predictor.save(folder)

    @classmethod
    def load(cls, folder: Path) -> "Fitted":
        fitted = json.loads((folder / "fitted.json").read_bytes())
        features = Features.load(folder)
        predictor = get_method(fitted["method"]).load(folder, features)
        return cls(fitted["method"], features, predictor, tuple(fitted["calibration"]))


def is_trainable(rows: pl.DataFrame) -> bool:
    labelled = rows.drop_nulls("label")
    both_classes = labelled.filter(part="training")["label"].n_unique() == 2
    return both_classes and not labelled.filter(part="validation").is_empty()


def require_trainable(rows: pl.DataFrame, where: str = "") -> None:
    if not is_trainable(rows):
        training = rows.filter(part="training")["label"].drop_nulls()
        raise InputError(
            f"Too little is left to train on{where}: {len(training):,} training rows with "
            f"{training.sum():,} outcomes. Both classes and some validation rows are needed. "
            "Widen the cohort, or group sites with `folds`."
        )


def fit_method(
    name: str,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[Fitted, dict[str, Any]]:
    """Fit on the rows whose `part` is training, and stop and calibrate on the validation rows."""
    require_trainable(examples.rows)
    unlabelled = examples.filter(pl.col("part") == "training")
    training = unlabelled.filter(pl.col("label").is_not_null())
    validation = examples.filter((pl.col("part") == "validation") & pl.col("label").is_not_null())
    merged = merge_environments(training.rows, settings.training.batch_size)
    job = Job(
        training=training,
        validation=validation,
        unlabelled=unlabelled,
        features=Features.fit(training, settings),
        environment=training.rows["environment"].replace_strict(merged).to_numpy(),
        validation_environment=validation.rows["environment"]
        .replace_strict(merged, default=-1)
        .to_numpy(),
        settings=settings,
        seed=seed,
        progress=progress,
    )
    predictor = get_method(name).fit(job)
    calibration = fit_calibration(predictor.predict(validation).logits, validation.labels)
    return Fitted(name, job.features, predictor, calibration), job.notes

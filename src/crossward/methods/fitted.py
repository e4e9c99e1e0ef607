"""Fitting any method the same way: features, environments, the method, then calibration."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from crossward.cohort.examples import LABELLED, Examples
from crossward.cohort.splits import require_trainable
from crossward.features.environments import merge_environments
from crossward.features.fitted import Features
from crossward.features.modalities.settings import ModalitySettings
from crossward.methods.contract import Context, Job, Prediction, Predictor
from crossward.methods.registry import get_method
from crossward.methods.settings import MethodSettings
from crossward.metrics.recalibration import Line, fit_calibration
from crossward.outputs import staged

Progress = Callable[[float], None]
ALONE = Context()


@dataclass(frozen=True)
class Fitted:
    method: str
    features: Features
    predictor: Predictor
    calibration: Line  # on the log odds

    def predict(self, examples: Examples) -> tuple[np.ndarray, np.ndarray | None]:
        """Risks, and embeddings if the method has them."""
        logits, h = self._calibrated(examples)
        return expit(logits), h

    def log_odds(self, examples: Examples) -> np.ndarray:
        return self._calibrated(examples).logits

    def _calibrated(self, examples: Examples) -> Prediction:
        parts = [self.predictor.predict(part) for part in examples.parts()]
        embeddings = [part.embedding for part in parts if part.embedding is not None]
        logits = np.concatenate([part.logits for part in parts], dtype=np.float64)
        intercept, slope = self.calibration
        return Prediction(
            intercept + slope * logits, np.concatenate(embeddings) if embeddings else None
        )

    def save(self, folder: Path, *, portable: bool = True) -> None:
        """Unless it is `portable`, it only points to any pretrained backbone."""
        fitted = {"method": self.method, "calibration": self.calibration}
        (folder / "fitted.json").write_text(json.dumps(fitted), encoding="utf-8")
        self.features.save(folder, portable=portable)
        self.predictor.save(folder)

    @classmethod
    def load(cls, folder: Path, device: str = "auto", *, portable: bool = True) -> "Fitted":
        fitted = json.loads((folder / "fitted.json").read_bytes())
        features = Features.load(folder, portable=portable)
        predictor = get_method(fitted["method"]).load(folder, features, device)
        return cls(fitted["method"], features, predictor, tuple(fitted["calibration"]))


def fit_method(
    name: str,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: Progress = lambda share: None,
    context: Context = ALONE,
) -> tuple[Fitted, dict[str, Any]]:
    """Fit on the rows whose `part` is training, and stop and calibrate on the validation rows."""
    require_trainable(examples.rows)
    modalities = settings.model_dump_json(include=set(ModalitySettings.model_fields))
    training, validation, features = examples.remembered(
        ("split", modalities), lambda: _split(examples, settings)
    )
    merged = merge_environments(training.rows, settings.training.batch_size)
    job = Job(
        examples=examples,
        training=training,
        validation=validation,
        features=features,
        environment=training.rows["environment"].replace_strict(merged).to_numpy(),
        validation_environment=validation.rows["environment"]
        .replace_strict(merged, default=-1)
        .to_numpy(),
        settings=settings,
        seed=seed,
        progress=progress,
        context=context,
    )
    method = get_method(name)
    fitted = Fitted(name, features, method.fit(job), (0.0, 1.0))
    if not method.calibrated:
        fitted = replace(
            fitted, calibration=fit_calibration(fitted.log_odds(validation), validation.labels)
        )
    return fitted, job.notes


def fit_once(
    name: str,
    examples: Examples,
    settings: MethodSettings,
    seed: int,
    progress: Progress,
    context: Context,
) -> tuple[Fitted, dict[str, Any]]:
    """`fit_method`, unless the store has that fit.

    The fit without sites A and B serves the inner folds of both, and a method's own fit serves a blend.
    """
    if (store := context.store) is None:
        return fit_method(name, examples, settings, seed, progress, context)
    if not get_method(name).random and examples.recordings.is_empty():
        seed = 0
    path = store.path(
        fit=name, rows=examples.digest, seed=seed, **depends_on(name, settings, context)
    )
    with store.claim(path):
        if (notes := store.read(path / "notes.json")) is not None:
            return Fitted.load(path, settings.training.device, portable=False), notes
        scratch = path.with_suffix(".unfinished")
        fitted, notes = fit_method(
            name, examples, settings, seed, progress, replace(context, scratch=scratch)
        )
        with staged(path) as folder:
            folder.mkdir()
            fitted.save(folder, portable=False)
            (folder / "notes.json").write_text(json.dumps(notes), encoding="utf-8")
        shutil.rmtree(scratch, ignore_errors=True)
    return fitted, notes


def depends_on(name: str, settings: MethodSettings, context: Context) -> dict[str, Any]:
    """The settings that a method's fits depend on. A change elsewhere keeps them."""
    sections = {*get_method(name).reads, *ModalitySettings.model_fields}
    read = settings.model_dump(
        mode="json", include=sections, exclude={"training": {"checkpoint_seconds"}}
    )
    return {"settings": read, "among": list(context.among.items()), "calendar": context.calendar}


def _split(examples: Examples, settings: MethodSettings) -> tuple[Examples, Examples, Features]:
    training, validation = (
        examples.filter(LABELLED & (pl.col("part") == part)) for part in ("training", "validation")
    )
    return training, validation, Features.fit(training.sample(), settings)

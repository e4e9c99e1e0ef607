"""A fitted method: its features, its predictor and its calibration."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from crossward.cohort.examples import Examples
from crossward.features.fitted import Features
from crossward.methods.blend import Blend, Member
from crossward.methods.contract import Prediction, Predictor
from crossward.methods.registry import get_method
from crossward.metrics.recalibration import UNCHANGED, Line, compose


@dataclass(frozen=True)
class Fitted:
    method: str
    features: Features
    predictor: Predictor
    calibration: Line = UNCHANGED  # on the log odds

    def predict(self, examples: Examples) -> tuple[np.ndarray, np.ndarray | None]:
        """Risks, and embeddings if the method has them."""
        logits, h = self._calibrated(examples)
        return expit(logits), h

    def log_odds(self, examples: Examples) -> np.ndarray:
        return self._calibrated(examples).logits

    def _calibrated(self, examples: Examples) -> Prediction:
        parts = [self.predictor.predict(part) for part in examples.parts()]
        embeddings = [part.embedding for part in parts if part.embedding is not None]
        return Prediction(
            np.concatenate([part.logits for part in parts]),
            np.concatenate(embeddings) if embeddings else None,
        ).calibrated(self.calibration)

    def recalibrated(self, line: Line) -> "Fitted":
        return replace(self, calibration=compose(self.calibration, line))

    @property
    def members(self) -> list[Member]:
        """The single fits whose weighted log odds add up to this one's."""
        if not isinstance(self.predictor, Blend):
            return [Member(self.method, 0, 1.0, self.calibration, self.predictor)]
        return [
            replace(member, calibration=compose(member.calibration, self.calibration))
            for member in self.predictor.members
        ]

    @property
    def first_members(self) -> Predictor:
        """The part of `predictor` that has not trained on the validation rows."""
        predictor = self.predictor
        return predictor.first_members() if isinstance(predictor, Blend) else predictor

    def save(self, folder: Path, *, portable: bool = True) -> None:
        """Unless it is `portable`, it only points to any pretrained backbone."""
        fitted = {
            "method": self.method,
            "calibration": self.calibration,
            "blend": isinstance(self.predictor, Blend),
        }
        (folder / "fitted.json").write_text(json.dumps(fitted), encoding="utf-8")
        self.features.save(folder, portable=portable)
        self.predictor.save(folder)

    @classmethod
    def load(cls, folder: Path, device: str = "auto", *, portable: bool = True) -> "Fitted":
        fitted = json.loads((folder / "fitted.json").read_bytes())
        features = Features.load(folder, portable=portable)
        load = Blend.load if fitted["blend"] else get_method(fitted["method"]).load
        predictor = load(folder, features, device)
        return cls(fitted["method"], features, predictor, tuple(fitted["calibration"]))

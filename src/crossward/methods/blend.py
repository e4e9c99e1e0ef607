"""Several fitted methods as one: the mean of their calibrated log odds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.features.fitted import Features
from crossward.methods.contract import Prediction
from crossward.methods.fitted import Fitted
from crossward.methods.registry import get_method


@dataclass(frozen=True)
class Blend:
    """The members share one set of features. One with no weight is there for its embedding."""

    members: list[tuple[float, Fitted]]
    choice: dict[str, Any]  # what was chosen, and on what evidence

    def predict(self, examples: Examples) -> Prediction:
        total, embeddings = np.zeros(len(examples)), []
        for weight, member in self.members:
            logits, h = member.predictor.predict(examples)
            intercept, slope = member.calibration
            total += weight * (intercept + slope * logits.astype(np.float64))
            embeddings.append(h)
        return Prediction(total, next((h for h in embeddings if h is not None), None))

    def attribute(self, examples: Examples) -> pl.DataFrame:
        parts = pl.col("value", "measured")
        return pl.concat(
            member.predictor.attribute(examples).with_columns(
                parts * weight * member.calibration[1]
            )
            for weight, member in self.members
            if weight
        )

    def save(self, folder: Path) -> None:
        members = [
            {"method": member.method, "weight": weight, "calibration": member.calibration}
            for weight, member in self.members
        ]
        content = {"members": members, "choice": self.choice}
        (folder / "blend.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
        for _, member in self.members:
            (folder / member.method).mkdir()
            member.predictor.save(folder / member.method)

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "Blend":
        content, members = json.loads((folder / "blend.json").read_bytes()), []
        for member in content["members"]:
            name = member["method"]
            predictor = get_method(name).load(folder / name, features, device)
            members.append(
                (member["weight"], Fitted(name, features, predictor, tuple(member["calibration"])))
            )
        return cls(members, content["choice"])

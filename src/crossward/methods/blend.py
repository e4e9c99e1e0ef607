"""Several fits as one: the weighted mean of their calibrated log odds."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.features.fitted import Features
from crossward.methods.contract import Prediction, Predictor
from crossward.methods.registry import get_method
from crossward.metrics.recalibration import Line


@dataclass(frozen=True)
class Member:
    method: str
    number: int  # its place in its method's ensemble, from 0
    weight: float
    calibration: Line
    predictor: Predictor


@dataclass(frozen=True)
class Blend:
    """The members share one set of features. The embedding is that of the first which has one."""

    members: list[Member]
    choice: dict[str, Any] | None = None  # what `recommended` chose, and on what evidence

    def predict(self, examples: Examples) -> Prediction:
        total, embeddings = np.zeros(len(examples)), []
        for member in self.members:
            logits, h = member.predictor.predict(examples).calibrated(member.calibration)
            total += member.weight * logits
            embeddings.append(h)
        return Prediction(total, next((h for h in embeddings if h is not None), None))

    def attribute(self, examples: Examples) -> pl.DataFrame:
        parts = pl.col("value", "measured")
        return pl.concat(
            member.predictor.attribute(examples).with_columns(
                parts * member.weight * member.calibration[1]
            )
            for member in self.members
            if member.weight
        )

    def first_members(self) -> "Blend":
        firsts = [member for member in self.members if member.number == 0]
        total = sum(member.weight for member in firsts)
        return Blend([replace(member, weight=member.weight / total) for member in firsts])

    def save(self, folder: Path) -> None:
        members = [{k: v for k, v in vars(m).items() if k != "predictor"} for m in self.members]
        content = {"members": members, "choice": self.choice}
        (folder / "blend.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
        for member in self.members:
            (own := folder / f"{member.method}_{member.number}").mkdir()
            member.predictor.save(own)

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "Blend":
        content, members = json.loads((folder / "blend.json").read_bytes()), []
        for member in content["members"]:
            method, number = member["method"], int(member["number"])
            predictor = get_method(method).load(folder / f"{method}_{number}", features, device)
            members.append(
                Member(method, number, member["weight"], tuple(member["calibration"]), predictor)
            )
        return cls(members, content["choice"])

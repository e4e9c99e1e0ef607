"""Predictors made from others: one that is calibrated, and a weighted mean of several."""

import json
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.errors import TrainingError
from crossward.methods.contract import Prediction, Predictor
from crossward.methods.registry import ADAPTED, get_method
from crossward.metrics.recalibration import Calibrator
from crossward.outputs import files_under
from crossward.preprocessing.features import Features
from crossward.preprocessing.vocabulary import Vocabulary

VOCABULARY = "vocabulary.json"


@dataclass(frozen=True)
class Calibrated(Predictor):
    """Every fit ends as one of these. `method` made the predictor, and knows how to load it.

    A member of an adapted model has a `vocabulary` of its own, since they were fitted to different data.
    """

    predictor: Predictor
    method: str
    calibrator: Calibrator = field(default_factory=Calibrator)
    vocabulary: Vocabulary | None = None

    def predict(self, examples: Examples) -> Prediction:
        logits, hs = zip(*map(self._checked, examples.parts()), strict=True)
        embedding = None if hs[0] is None else np.concatenate(hs)
        return Prediction(self.calibrator(np.concatenate(logits)), embedding)

    def _checked(self, part: Examples) -> Prediction:
        # An adapted model asks again for its members' predictions.
        known = part.remembered("predictions", dict[int, Any])
        if (entry := known.get(id(self.predictor))) and entry[0]() is self.predictor:
            return entry[1]
        found = self.predictor.predict(part.blinded())
        if not (isinstance(found, Prediction) and isinstance(found.logits, np.ndarray)):
            raise TrainingError(
                f"The method {self.method!r} did not give a Prediction of an array."
            )
        if found.logits.shape[:1] != (len(part),) or not np.isfinite(found.logits).all():
            raise TrainingError(f"The method {self.method!r} did not give one finite score a row.")
        known[id(self.predictor)] = weakref.ref(self.predictor), found
        return found

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        return self.predictor.attribute(examples, np.asarray(direction * self.calibrator.slope))

    def recalibrated(self, calibrator: Calibrator) -> "Calibrated":
        return replace(self, calibrator=self.calibrator.then(calibrator))

    @property
    def members(self) -> list[tuple[float, "Calibrated"]]:
        """The single fits whose weighted logits add up to this one's."""
        if not isinstance(self.predictor, Ensemble):
            return [(1.0, self)]
        return [(w, one.recalibrated(self.calibrator)) for w, one in self.predictor.members]

    @cached_property
    def counted(self) -> "Calibrated":
        """Without a network that came along only for its embedding."""
        if not isinstance(self.predictor, Ensemble):
            return self
        return replace(self, predictor=Ensemble([own for own in self.predictor.members if own[0]]))

    @property
    def first_members(self) -> Predictor:
        """The part of `predictor` that has not trained on the validation rows."""
        if not isinstance(self.predictor, Ensemble) or self.method == ADAPTED:
            return self.predictor
        firsts = [(w, one) for w, one, number in self.predictor.numbered() if number == 0]
        return Ensemble([(w / sum(w for w, _ in firsts), one) for w, one in firsts])

    def save(self, folder: Path) -> None:
        blend = isinstance(self.predictor, Ensemble)
        content = {"method": self.method, "calibration": self.calibrator, "blend": blend}
        (folder / "fitted.json").write_text(json.dumps(content), encoding="utf-8")
        self.predictor.save(folder)

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "Calibrated":
        content = json.loads((folder / "fitted.json").read_bytes())
        if not content["blend"]:
            return _load_one(content, folder, features, device)
        members = [
            (m["weight"], _load_one(m, folder / f"{m['method']}_{m['number']}", features, device))
            for m in json.loads((folder / "blend.json").read_bytes())["members"]
        ]
        return cls(Ensemble(members), content["method"], Calibrator(*content["calibration"]))


@dataclass(frozen=True)
class Ensemble(Predictor):
    """The weighted sum of the members' logits. The embedding is that of the first which has one."""

    members: list[tuple[float, Calibrated]]

    @classmethod
    def mean(cls, predictors: Sequence[Calibrated], shares: Sequence[float] = ()) -> "Ensemble":
        pairs = zip(shares or [1 / len(predictors)] * len(predictors), predictors, strict=True)
        return cls([(share * w, one) for share, p in pairs for w, one in p.members])

    def predict(self, examples: Examples) -> Prediction:
        total: Any = 0.0
        embedding = None
        for weight, member in self.members:
            logits, h = member.predict(examples)
            total, embedding = total + weight * logits, h if embedding is None else embedding
        return Prediction(total, embedding)

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        return pl.concat(one.attribute(examples, w * direction) for w, one in self.members if w)

    def numbered(self) -> Iterator[tuple[float, Calibrated, int]]:
        """With each member's place among those of its method, from 0."""
        for place, (weight, one) in enumerate(self.members):
            yield weight, one, sum(other.method == one.method for _, other in self.members[:place])

    def save(self, folder: Path) -> None:
        members = []
        for weight, one, number in self.numbered():
            (own := folder / f"{one.method}_{number}").mkdir()
            one.predictor.save(own)
            if one.vocabulary:
                (own / VOCABULARY).write_text(json.dumps(one.vocabulary.to_json()), "utf-8")
            members.append(
                {
                    "method": one.method,
                    "number": number,
                    "weight": weight,
                    "calibration": one.calibrator,
                }
            )
        (folder / "blend.json").write_text(json.dumps({"members": members}, indent=1), "utf-8")


@dataclass(frozen=True)
class Unopened(Predictor):
    """The files of a member that has no weight. So a risk that needs no network imports no PyTorch."""

    files: dict[Path, bytes]
    load: Callable[[Path], Predictor]

    @cached_property
    def opened(self) -> Predictor:
        with TemporaryDirectory() as folder:
            self.save(Path(folder))
            return self.load(Path(folder))

    def predict(self, examples: Examples) -> Prediction:
        return self.opened.predict(examples)

    def save(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def _load_one(entry: dict[str, Any], folder: Path, features: Features, device: str) -> Calibrated:
    load, own = get_method(entry["method"]).load, None
    assert load  # the registry has no method without it
    if (folder / VOCABULARY).exists():
        own = Vocabulary(**json.loads((folder / VOCABULARY).read_bytes()))
    features = replace(features, vocabulary=own) if own else features
    if entry.get("weight") == 0:
        files = {file.relative_to(folder): file.read_bytes() for file in files_under(folder)}
        predictor: Predictor = Unopened(files, lambda copy: load(copy, features, device))
    else:
        predictor = load(folder, features, device)
    return Calibrated(predictor, entry["method"], Calibrator(*entry["calibration"]), own)

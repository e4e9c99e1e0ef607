"""What every method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.features.fitted import Features
from crossward.methods.settings import MethodSettings, SearchSpace


@dataclass(frozen=True)
class Job:
    """All that a fit may see. The held-out site is not in it."""

    training: Examples
    validation: Examples
    unlabelled: Examples  # the training rows, and the training sites' rows that have no label
    features: Features
    environment: np.ndarray  # for each training row, from 0
    validation_environment: np.ndarray  # -1 for one that training does not have
    settings: MethodSettings
    seed: int
    progress: Callable[[float], None]
    notes: dict[str, Any] = field(default_factory=dict)  # what the fit wants in the report

    @property
    def environments(self) -> int:
        return int(self.environment.max()) + 1


class Prediction(NamedTuple):
    logits: np.ndarray
    embedding: np.ndarray | None = None


class Predictor(Protocol):
    def predict(self, examples: Examples) -> Prediction: ...

    def attribute(self, examples: Examples) -> pl.DataFrame:
        """Parts of the log odds, by `row` and `code` (or modality): `value` and `measured`.

        A row's parts add up to its log odds, less a constant.
        """

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Method:
    fit: Callable[[Job], Predictor]
    load: Callable[[Path, Features], Predictor]
    search: SearchSpace
    reads: tuple[str, ...]  # the sections of the settings; a change elsewhere keeps its fits
    cost: float = 1.0  # time a row, relative to the trees, for the estimate of time left

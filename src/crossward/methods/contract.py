"""What every method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.features.fitted import Features
from crossward.methods.settings import MethodSettings, SearchSpace
from crossward.methods.store import Store
from crossward.metrics.recalibration import Line
from crossward.progress import OnProgress


@dataclass(frozen=True)
class Context:
    """What a fit is told of the study around it."""

    store: Store | None = None
    calendar: bool = False  # the sites are periods, so training is on the past
    # For `recommended`: the methods to choose among, each with any changes that tuning made.
    among: dict[str, dict[str, Any]] = field(default_factory=dict)
    scratch: Path | None = None  # this fit's own folder, for going on after an interruption


@dataclass(frozen=True)
class Job:
    """All that a fit may see. The held-out site is not in it."""

    examples: Examples  # with the rows that have no label
    training: Examples
    validation: Examples
    features: Features
    environment: np.ndarray  # for each training row, from 0
    validation_environment: np.ndarray  # -1 for one that training does not have
    settings: MethodSettings
    seed: int
    progress: OnProgress
    context: Context
    notes: dict[str, Any] = field(default_factory=dict)  # what the fit wants in the report

    @cached_property
    def unlabelled(self) -> Examples:
        """The training rows, and the training sites' rows that have no label."""
        return self.examples.filter(pl.col("part") == "training")

    @property
    def environments(self) -> int:
        return int(self.environment.max()) + 1


class Prediction(NamedTuple):
    logits: np.ndarray
    embedding: np.ndarray | None = None

    def calibrated(self, line: Line) -> "Prediction":
        return self._replace(logits=line[0] + line[1] * self.logits.astype(np.float64))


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
    load: Callable[[Path, Features, str], Predictor]  # the last is a device
    search: SearchSpace
    reads: tuple[str, ...]  # the sections of the settings; a change elsewhere keeps its fits
    cost: float = 1.0  # time a row, relative to the trees, for the estimate of time left
    random: bool = True  # if not, the seed matters only for which modalities are dropped
    blends: bool = False  # it is made of other fits, which are already calibrated and probed

"""A predictor that is a sum of terms in the user's own units."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.methods.contract import Prediction, Predictor
from crossward.preprocessing.features import Features
from crossward.preprocessing.terms import COUNT, Term, Terms

FILE = "equation.json"
MOST_COLUMNS = 2500  # that a fit can have, since it holds their Hessian


@dataclass(frozen=True)
class Equation(Predictor):
    """`effects` is the knots of all terms x the logits."""

    features: Features
    terms: list[Term]
    effects: np.ndarray
    level: np.ndarray

    @cached_property
    def knots(self) -> list[slice]:
        """Each term's rows of the effects."""
        return knot_slices(self.terms)

    @cached_property
    def layout(self) -> Terms:
        return Terms(self.terms, self.features)

    def predict(self, examples: Examples) -> Prediction:
        logits = self.layout.knot_weights(examples) @ self.effects + self.level
        return Prediction(logits.reshape(len(examples), *self.features.outcome.direction.shape))

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        weights = self.layout.knot_weights(examples).tocoo()
        term = np.repeat(np.arange(len(self.terms)), [len(t.knots) for t in self.terms])[
            weights.col
        ]
        part = weights.data * (self.effects @ np.atleast_1d(direction))[weights.col]
        is_count = np.array([own.summary == COUNT for own in self.terms], bool)[term]
        codes = pl.Series([own.code for own in self.terms], dtype=pl.String)
        return pl.DataFrame({"row": weights.row.astype(np.uint32)}).with_columns(
            code=codes.gather(term), value=part * ~is_count, measured=part * is_count
        )

    def save(self, folder: Path) -> None:
        content = {
            "terms": self.terms,
            "effects": self.effects.tolist(),
            "level": self.level.tolist(),
        }
        (folder / FILE).write_text(json.dumps(content), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, features: Features, device: str) -> "Equation":
        content = json.loads((folder / FILE).read_bytes())
        level, terms = np.array(content["level"]), [Term(*term) for term in content["terms"]]
        return cls(features, terms, np.reshape(content["effects"], (-1, len(level))), level)


def knot_slices(terms: Sequence[Term]) -> list[slice]:
    ends = np.cumsum([len(term.knots) for term in terms]).tolist()
    return [slice(end - len(term.knots), end) for term, end in zip(terms, ends, strict=True)]


def shape_matrix(
    shapes: Sequence[Sequence[np.ndarray]], terms: Sequence[Term]
) -> sparse.csc_matrix:
    """Knots x columns, from each term's shapes. A shape is one column's values at the term's knots."""
    blocks = [
        sparse.coo_matrix(np.reshape(own, (len(own), len(term.knots))).T)
        for own, term in zip(shapes, terms, strict=True)
    ]
    return sparse.block_diag([sparse.coo_matrix((0, 0)), *blocks], format="csc")

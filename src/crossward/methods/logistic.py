"""Ridge regression on each code's summaries, its presence and its log count.

It is logistic for a risk, multinomial for hazards and classes, and log-linear or linear for an amount.
With no ridge it is another model, in `unpenalised.py`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.optimize import minimize

from crossward.cohort.examples import Examples
from crossward.data.schema import STATIC_PREFIX
from crossward.methods import equation, unpenalised
from crossward.methods.contract import Job, Method, Prediction, Predictor, Ratio
from crossward.methods.ratios import Comparison, log_ratios
from crossward.methods.settings import LogisticSettings
from crossward.outcomes.base import Outcome
from crossward.outcomes.glm import Glm
from crossward.outcomes.kinds import KINDS
from crossward.preprocessing.features import Features
from crossward.preprocessing.matrices import (
    beside,
    by_rows,
    spans,
    spreads,
)
from crossward.preprocessing.summaries import SUMMARIES, value_columns
from crossward.preprocessing.tables import (
    by_code,
    column_kinds,
    design_blocks,
    width_of,
    with_absences,
)
from crossward.preprocessing.terms import COUNT, rounded
from crossward.preprocessing.vocabulary import Vocabulary

MOST_STEPS = 2000
MEASURED, LOG_COUNT = "measured", "log count"
QUARTILES = [-0.6745, 0.6745]  # as normal scores
BLOCKS = (0, 24, 1)  # columns
RIDGES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)


@dataclass(frozen=True)
class Logistic(Predictor):
    """With several logits, each column has a weight for each of the outcome's scores."""

    features: Features
    weights: list[Any]
    intercept: Any
    ridge: float = 0.0
    block: int = 0  # see `_scales`

    @cached_property
    def _by_logit(self) -> np.ndarray:
        bases = self.features.outcome.bases
        return np.array(self.weights) @ np.vstack(bases) if bases else np.array(self.weights)

    def logits(self, design: sparse.csr_matrix) -> np.ndarray:
        return design @ self._by_logit + self.intercept

    def predict(self, examples: Examples) -> Prediction:
        design = partial(_design, examples, self.features)
        return Prediction(
            self.logits(examples.remembered(("logistic", self.features.key), design, briefly=True))
        )

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        blocks = design_blocks(examples, self.features, _record)
        weights = sparse.diags(np.dot(self._by_logit, direction))
        return by_code(sparse.hstack(blocks) @ weights, blocks, self.features)

    def save(self, folder: Path) -> None:
        named = zip(_names(self.features), self.weights, strict=True)
        weights = {name: weight for name, weight in named if np.any(weight)}
        fitted = {
            "weights": weights,
            "intercept": self.intercept,
            "ridge": self.ridge,
            "block": self.block,
        }
        (folder / "logistic.json").write_text(json.dumps(fitted), encoding="utf-8")


def _record(counts: np.ndarray) -> list[np.ndarray]:
    """Beside the values, where an absent one is 0, the training median."""
    return [np.ones_like(counts), np.log(counts)]


def _design(examples: Examples, features: Features) -> sparse.csr_matrix:
    return by_rows(
        lambda x: x.astype(np.float64),
        beside(design_blocks(examples, features, _record)),
        examples.spill,
    )


def _columns(features: Features) -> list[tuple[str, str]]:
    """The code and the summary in each column of the design."""
    codes = features.vocabulary.codes
    return [
        *((codes[number], summary) for number, summary in value_columns(features.vocabulary)),
        *((code, summary) for summary in (MEASURED, LOG_COUNT) for code in codes),
        *((m.name, str(n + 1)) for m in features.modalities for n in range(width_of(m))),
    ]


def _names(features: Features) -> list[str]:
    return [f"{code}: {summary}" for code, summary in _columns(features)]


def _distinct(x: sparse.csr_matrix, features: Features) -> np.ndarray:
    """The columns that vary. An input that is never measured twice has one value, not several summaries."""
    columns, varies = _columns(features), spreads(x) > 0
    once = {
        code for (code, name), v in zip(columns, varies, strict=True) if name == LOG_COUNT and not v
    }
    is_copy = np.array([code in once and name in SUMMARIES[1:] for code, name in columns])
    return np.flatnonzero(varies & ~is_copy) if varies.any() else np.zeros(1, int)


def _scales(features: Features, block: int) -> np.ndarray:
    """Factors for the columns, with which each kind of summary has the prior variance of a `block`.

    A thousand columns of noise would otherwise need a ridge that leaves nothing of the other inputs.
    """
    scales = []
    for modality in features.modalities:
        kinds = column_kinds(modality)
        sizes = (
            np.bincount(kinds)[kinds] if modality.summary_mean else np.ones(len(kinds))
        )  # words are rare
        scales += np.sqrt((block or np.inf) / sizes).clip(max=1).tolist()
    return np.append(np.ones(len(_columns(features)) - len(scales)), scales)


def fit(job: Job) -> Predictor:
    if job.options.ridge == 0:
        return unpenalised.fit(job)
    outcome = job.features.outcome
    blocks = design_blocks(job.training, job.features, _record)
    training, target, weight = with_absences(blocks, job.training.targets, job.seed)
    validation = _design(job.validation, job.features)
    ridges = (job.options.ridge,) if job.options.ridge else RIDGES
    used = _distinct(training, job.features)

    def path(block: int) -> Iterator[tuple[float, Logistic]]:
        scale, losses = sparse.diags(_scales(job.features, block)[used]), []
        design = by_rows(
            lambda x: _scaled(x[:, used], scale.diagonal()), training, job.training.spill
        )
        fits = _path(outcome, design, target, weight, ridges, len(job.training))
        for ridge, (weights, intercept) in zip(ridges, fits, strict=True):
            every = np.zeros((training.shape[1], *weights.shape[1:]))
            every[used] = scale @ weights
            fitted = Logistic(job.features, every.tolist(), intercept.tolist(), ridge, block)
            losses.append(outcome.loss(fitted.logits(validation), job.validation.targets).mean())
            yield losses[-1], fitted
            job.progress(len(losses) / len(ridges))
            if len(losses) > 2 and losses[-1] > losses[-2] > losses[-3]:
                return

    found: list[tuple[float, Logistic]] = []
    for block in BLOCKS if _scales(job.features, 1).min() < 1 else BLOCKS[:1]:
        found += path(block)
        if (best := min(found, key=lambda own: own[0])[1]).block != block:
            break
    job.notes["ridge"] = best.ridge
    return best


def _scaled(x: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((x.data * factors[x.indices], x.indices, x.indptr), x.shape)


def _path(
    outcome: Outcome,
    x: sparse.csr_matrix,
    target: np.ndarray,
    weight: np.ndarray,
    ridges: Sequence[float],
    rows: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """L-BFGS needs far fewer steps if the columns are centred and all curvatures are alike."""
    basis, start, share = outcome.basis, np.atleast_1d(outcome.start(target)), weight / rows
    shape = outcome.direction.shape
    flat = np.tile(start, (len(target), 1))
    of_scores, of_levels = (
        share @ outcome.derivatives(flat, target, own)[1] for own in (basis, np.eye(len(start)))
    )
    centre, transposed = x.T @ share, x.T
    variance = (sum(x[own].power(2).T @ share[own] for own in spans(x)) - centre**2).clip(0)
    weights, level = np.zeros((x.shape[1], len(basis))), start

    def loss(z: np.ndarray, ridge: float, scale: np.ndarray) -> tuple[float, np.ndarray]:
        level, weights = np.split(z / scale, [len(start)])
        weights = weights.reshape(-1, len(basis))
        logits = ((x @ weights - centre @ weights) @ basis + level).reshape(-1, *shape)
        gradient = share[:, None] * outcome.gradient(logits, target).reshape(len(share), -1)
        by_score = gradient @ basis.T
        by_weight = transposed @ by_score - np.outer(centre, by_score.sum(0)) + ridge * weights
        value = share @ outcome.loss(logits, target) + ridge * (weights**2).sum() / 2
        return value, np.append(gradient.sum(0), by_weight) / scale

    for ridge in ridges:
        scale = np.sqrt(
            np.append(of_levels + 0 * start + 1e-6, np.outer(variance, of_scores) + ridge)
        )
        options = {"maxiter": MOST_STEPS, "gtol": 2e-4, "ftol": 1e-8}
        guess = np.append(level, weights) * scale
        best = (
            minimize(loss, guess, (ridge, scale), "L-BFGS-B", jac=True, options=options).x / scale
        )
        level, weights = best[: len(start)], best[len(start) :].reshape(weights.shape)
        yield weights if shape else weights[:, 0], (level - centre @ weights @ basis).reshape(shape)


def penalised_ratios(members: Sequence[tuple[float, Logistic]], examples: Examples) -> list[Ratio]:
    """Of the members' weighted mean, whose bootstrap holds their ridge fixed."""
    shares, fits = zip(*members, strict=True)
    features, outcome = fits[0].features, fits[0].features.outcome
    weights, level, ridge = (
        np.average([getattr(one, name) for one in fits], 0, shares)
        for name in ("weights", "intercept", "ridge")
    )
    used = np.flatnonzero((weights := weights.reshape(len(weights), -1)).any(1))
    scale = _scales(features, fits[0].block)[used]
    design = by_rows(
        lambda x: _scaled(x[:, used], scale), _design(examples, features), examples.spill
    )
    glm = Glm(outcome, design, examples.targets, outcome.basis)
    glm.weights, glm.level = weights[used] / scale[:, None], np.atleast_1d(level)
    columns = _columns(features)
    comparisons = list(_comparisons([columns[number] for number in used], features.vocabulary))
    return log_ratios(
        glm, comparisons, examples.rows["subject"].to_numpy(), float(ridge) * len(examples)
    )


def _comparisons(columns: list[tuple[str, str]], vocabulary: Vocabulary) -> Iterator[Comparison]:
    shares, commonest = dict(zip(vocabulary.codes, vocabulary.shares, strict=True)), {}
    always_given = set(vocabulary.always_given)
    for number, (code, _) in sorted(enumerate(columns), key=lambda pair: shares.get(pair[1][0], 0)):
        if code.startswith(STATIC_PREFIX) and code not in vocabulary.scale_of:
            commonest[code.partition("=")[0]] = number
    for number, (code, summary) in enumerate(columns):
        variable, _, level = code.partition("=")
        if level and (usual := commonest.get(variable)) is not None:
            text = f"{level} against {columns[usual][0].partition('=')[2]}"
            yield from [Comparison(code, COUNT, text, {number: 1, usual: -1})] * (number != usual)
        elif summary == MEASURED:
            if code not in always_given:
                yield Comparison(code, COUNT, unpenalised.MEASURED, {number: 1})
        elif summary == LOG_COUNT:
            yield Comparison(code, COUNT, "twice as many", {number: np.log(2)})
        elif summary in ("sd", "trend"):
            yield Comparison(code, summary, "per unit of normal score", {number: 1})
        elif not summary.isdigit():
            quantiles, scores = vocabulary.scale_of[code]
            ends = rounded(
                np.array(quantiles)[np.abs(np.subtract.outer(QUARTILES, scores)).argmin(1)],
                quantiles,
            )
            low, high = ends if np.ptp(ends) else (quantiles[0], quantiles[-1])
            change = np.ptp(np.interp([low, high], quantiles, scores))
            yield Comparison(code, summary, f"{high:g} against {low:g}", {number: change})


def load(folder: Path, features: Features, device: str) -> Predictor:
    if (folder / equation.FILE).exists():
        return equation.Equation.load(folder, features, device)
    fitted = json.loads((folder / "logistic.json").read_bytes())
    if isinstance(named := fitted["weights"], dict):  # format 1 lists them all, with no names
        nothing = [0.0] * len(features.outcome.basis) if features.outcome.bases else 0.0
        fitted["weights"] = [named.get(name, nothing) for name in _names(features)]
    return Logistic(features, **fitted)


METHOD = Method(
    "Logistic regression",
    fit,
    load,
    LogisticSettings,
    search={"logistic.ridge": RIDGES},
    random=False,
    fits_once=lambda options: options.ridge == 0,
    gives_log_odds=True,
    kinds=tuple(KINDS),
)

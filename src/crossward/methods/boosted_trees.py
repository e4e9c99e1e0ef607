"""LightGBM on each code's summaries."""

import itertools
import json
import operator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy import sparse

from crossward.cohort.examples import Examples
from crossward.machine import idle_threads_for, threads_for
from crossward.methods.contract import Job, Method, Prediction, Predictor
from crossward.methods.settings import TreeSettings
from crossward.outcomes.base import Outcome
from crossward.outcomes.kinds import KINDS
from crossward.outcomes.vector import Vector
from crossward.preprocessing.features import Features
from crossward.preprocessing.matrices import beside, chunks, piled, stored_range
from crossward.preprocessing.tables import by_code, tree_blocks, with_absences
from crossward.settings import MIN_CELL_COUNT

if TYPE_CHECKING:
    from lightgbm import Booster

CHECK_EVERY = 10
LATER_PATIENCE = 30
ROWS_A_THREAD, CELLS_A_THREAD = 2000, 500_000  # in predicting, and in fitting
# LightGBM finds its bins from a sample of 200,000 rows, which then has about 20 ceiling rows.
ROWS_PER_CEILING = 10_000


@dataclass(frozen=True)
class Trees(Predictor):
    features: Features
    text: str

    @cached_property
    def booster(self) -> "Booster":
        return _opened(self.text)

    def predict(self, examples: Examples) -> Prediction:
        """A blend opens the same trees from the cache, and asks again for their scores."""
        key = self.features.key, self.text
        return Prediction(
            examples.remembered(
                key, lambda: _scores(self.booster, _shared_design(examples, self.features))
            ).copy()
        )

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        """TreeSHAP."""
        blocks = tree_blocks(examples, self.features)
        parts = _contributions(self.booster, blocks)
        return by_code(parts[:, :-1] * float(direction), blocks, self.features)

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.text.encode())


@dataclass(frozen=True)
class ScoreTrees(Predictor):
    """For several logits. A stage gives the scores of the outcome's bases, up to its own number."""

    features: Features
    stages: list[tuple[int, "Booster"]]
    level: list[float]

    def predict(self, examples: Examples) -> Prediction:
        design, outcome = _shared_design(examples, self.features), self.features.outcome
        parts = (_logits(booster, design, _basis(outcome, n)) for n, booster in self.stages)
        logits = sum(parts, np.array(self.level))
        return Prediction(logits.reshape(len(examples), *outcome.direction.shape))

    def attribute(self, examples: Examples, direction: np.ndarray) -> pl.DataFrame:
        blocks, parts = tree_blocks(examples, self.features), list[Any]()
        for number, booster in self.stages:
            weights = _basis(self.features.outcome, number) @ np.atleast_1d(direction)
            each = _contributions(booster, blocks)
            parts += map(operator.mul, each if len(weights) > 1 else [each], weights)
        return by_code(sum(parts[1:], parts[0])[:, :-1], blocks, self.features)

    def save(self, folder: Path) -> None:
        stages = [(number, booster.model_to_string()) for number, booster in self.stages]
        (folder / "trees.json").write_text(json.dumps([stages, self.level]), encoding="utf-8")


def _opened(text: str) -> "Booster":
    from lightgbm import Booster

    return Booster(model_str=text)


def _basis(outcome: Outcome, number: int) -> np.ndarray:
    return np.vstack(outcome.bases[: number + 1]) if number else outcome.main_basis


def _logits(booster: "Booster", design: sparse.csr_matrix, basis: np.ndarray) -> np.ndarray:
    return _scores(booster, design).reshape(-1, len(basis)) @ basis


def _scores(booster: "Booster", design: sparse.csr_matrix) -> np.ndarray:
    threads = threads_for(design.shape[0] // ROWS_A_THREAD)
    return np.asarray(booster.predict(design, raw_score=True, num_threads=threads))


def _contributions(booster: "Booster", blocks: list[sparse.csr_matrix]) -> Any:
    design = beside(blocks)
    return booster.predict(
        design, pred_contrib=True, num_threads=threads_for(design.shape[0] // 100)
    )


def _design(examples: Examples, features: Features) -> sparse.csr_matrix:
    return beside(tree_blocks(examples, features))


def _shared_design(examples: Examples, features: Features) -> sparse.csr_matrix:
    design = partial(_design, examples, features)
    return examples.remembered(("trees", features.key), design, briefly=True)


def _with_ceiling(
    design: sparse.csr_matrix, label: np.ndarray, weight: np.ndarray, leaf: int, folder: Path | None
) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """Adds rows of no weight that lie above all others, in each column that has several values.

    LightGBM's random splits never draw the threshold below a column's top bin. Without these rows
    the two highest values could not be told apart, and a 0/1 input has no others.

    A column with too few values to fill a `leaf` could only cost time, so it is emptied.
    """
    lowest, top, sizes = stored_range(design)
    parts = chunks(design) if folder else [design]
    if (is_rare := (sizes > 0) & (sizes < leaf)).any():
        parts = (part @ sparse.diags(~is_rare, dtype=part.dtype) for part in parts)
    count = 1 + len(label) // ROWS_PER_CEILING
    ceiling = sparse.csr_matrix(np.where((lowest < top) & ~is_rare, np.abs(top) + 1, 0))[
        [0] * count
    ]
    return (
        piled(itertools.chain(parts, [ceiling]), folder),
        np.concatenate([label, label[[0] * count] * 0]),
        np.pad(weight, (0, count)),
    )


def _soft_label(label: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Half the outcome, and half the mean of the others. A blank one takes the outcome's value."""
    return (label + np.where(np.isnan(others), label[:, None], others).mean(1)) / 2


def fit(job: Job) -> Predictor:
    settings, outcome = job.settings.trees, job.features.outcome
    # With rare outcomes a small leaf fits noise, which costs most at an unseen site.
    rate = min(outcome.rows_by_stratum(job.training.rows)) / len(job.training)
    large = max(settings.rows_a_leaf, round(settings.outcomes_a_leaf / rate))
    # A small cohort could not be split at all with the usual leaf size.
    most = max(MIN_CELL_COUNT, len(job.training) // 10)
    small, large = min(settings.rows_a_leaf, most), min(large, most)
    boosting, brief = _Boosting(job, small), min(settings.patience, LATER_PATIENCE)
    # A rare input cannot fill a large leaf, however much it tells, so smaller leaves come next.
    stages = [(0, large, settings.patience), *[(0, small, brief)] * (small < large)]
    stages += [(number, large, brief) for number in range(1, len(outcome.bases))]
    trees = (
        boosting.scores(outcome, stages) if isinstance(outcome, Vector) else boosting.risk(stages)
    )
    checks = list(enumerate(boosting.losses, start=1))[::CHECK_EVERY]
    job.notes["checks"] = [{"step": step, "validation": float(loss)} for step, loss in checks]
    job.notes["best_step"] = boosting.done
    return trees


class _Boosting:
    """A stage has the number of a basis, the fewest rows in a leaf, and its patience."""

    def __init__(self, job: Job, leaf: int) -> None:
        self.job, self.done, self.losses = job, 0, list[float]()
        self.most = job.settings.trees.max_trees
        target, self.unseen = job.training.targets, job.validation.targets
        if job.also:
            target, self.unseen = map(_soft_label, (target, self.unseen), job.also)
        self.design, self.target, self.weight = _with_ceiling(
            *with_absences(tree_blocks(job.training, job.features), target, job.seed),
            leaf,
            job.training.spill,
        )
        self.validation = _design(job.validation, job.features)
        self.parameters = _parameters(job.settings.trees, job.seed, self.design)

    def risk(self, stages: list[tuple[int, int, int]]) -> Trees:
        (_, leaf, patience), *later = stages
        keys = {
            "objective": "cross_entropy" if self.job.also else "binary",
            "min_data_in_leaf": leaf,
        }
        data = self._data(self.target, self.unseen, self.weight)
        trees = self._grow(booster := self._booster(keys, *data), patience)
        # LightGBM cannot change a setting if no column varies.
        if later and any(map(data[0].feature_num_bin, range(self.design.shape[1]))):
            ((_, leaf, patience),) = later
            while booster.current_iteration() > trees:
                booster.rollback_one_iter()
            trees = self._grow(booster.reset_parameter({"min_data_in_leaf": leaf}), patience)
        return Trees(self.job.features, booster.model_to_string(trees))

    def scores(self, outcome: Vector, stages: list[tuple[int, int, int]]) -> ScoreTrees:
        training, validation = self._data(np.zeros(len(self.target)), np.zeros(len(self.unseen)))
        # The rows after the real ones are copies and ceilings.
        real, target, unseen = len(self.job.training), self.target, self.unseen
        level = outcome.start(target[:real])
        logits, checked = (np.zeros((len(t), len(level)), np.float32) for t in (target, unseen))
        kept, steps = list[tuple[int, "Booster"]](), itertools.count(1)

        def objective(scores: np.ndarray, _: Any) -> tuple[np.ndarray, ...]:
            nonlocal level
            now = logits + scores.reshape(len(target), -1).astype(np.float32) @ basis
            if next(steps) % CHECK_EVERY == 0:
                level = outcome.level_step(now[:real], target[:real], level)
            found = outcome.derivatives(now + level.astype(np.float32), target, basis)
            return tuple((self.weight[:, None] * part).reshape(scores.shape) for part in found)

        def loss(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
            now = checked + scores.reshape(len(unseen), -1) @ basis + level
            return "loss", outcome.loss(now, unseen).mean(), False

        for number, leaf, patience in stages:
            # Each basis has trees of its own, so that the main effects cannot use them all up.
            self.most = self.job.settings.trees.max_trees * (number + 1)
            if self.done >= self.most:
                continue
            basis = _basis(outcome, number).astype(np.float32)
            keys = {
                "objective": "none",
                "metric": "none",
                "num_class": len(basis),
                "min_data_in_leaf": leaf,
            }
            booster = self._booster(keys, training, validation)
            if trees := self._grow(booster, patience, objective, loss):
                kept.append((number, booster := _opened(booster.model_to_string(trees))))
                logits += _logits(booster, self.design, basis)
                checked += _logits(booster, self.validation, basis)
            level = level + outcome.level(logits[:real] + level, target[:real])
        return ScoreTrees(self.job.features, kept, level.tolist())

    def _data(
        self, target: np.ndarray, unseen: np.ndarray, weight: np.ndarray | None = None
    ) -> tuple[Any, Any]:
        from lightgbm import Dataset

        training = Dataset(self.design, target, weight=weight, params=self.parameters)
        return training, training.create_valid(self.validation, unseen, params=self.parameters)

    def _booster(self, keys: dict[str, Any], training: Any, validation: Any) -> "Booster":
        from lightgbm import Booster

        return Booster(self.parameters | keys, training).add_valid(validation, "validation")

    def _grow(
        self, booster: "Booster", patience: int, objective: Any = None, loss: Any = None
    ) -> int:
        """Adds trees for as long as the validation loss falls, and says how many to keep."""
        job, kept = self.job, booster.current_iteration()
        total = job.settings.trees.max_trees * max(1, len(job.features.outcome.bases))
        del self.losses[self.done :]
        while len(self.losses) < min(self.most, self.done + patience):
            booster.update(fobj=objective)
            self.losses.append(booster.eval_valid(loss)[0][2])
            if not self.done or self.losses[-1] < self.losses[self.done - 1]:
                self.done, kept = len(self.losses), booster.current_iteration()
            job.progress(self.done / total)
        return kept


def boosted_on(
    examples: Examples, features: Features, offset: np.ndarray, settings: TreeSettings, trees: int
) -> ScoreTrees:
    """This many trees for what the logits in `offset` miss. It needs no validation rows."""
    import lightgbm

    outcome, rows, basis = features.outcome, len(examples), features.outcome.main_basis
    leaf = min(settings.rows_a_leaf, max(MIN_CELL_COUNT, rows // 10))
    design, _, _ = _with_ceiling(
        _design(examples, features), np.zeros(rows), np.ones(rows), leaf, examples.spill
    )
    offset, target, extra = offset.reshape(rows, -1), examples.targets, design.shape[0] - rows

    def objective(scores: np.ndarray, _: Any) -> tuple[np.ndarray, ...]:
        found = outcome.derivatives(
            offset + scores.reshape(rows + extra, -1)[:rows] @ basis, target, basis
        )
        return tuple(np.pad(part, ((0, extra), (0, 0))).reshape(scores.shape) for part in found)

    keys = {
        "objective": objective,
        "num_class": len(basis),
        "metric": "none",
    }
    keys["min_data_in_leaf"] = leaf
    booster = lightgbm.train(
        _parameters(settings, 0, design) | keys,
        lightgbm.Dataset(design, np.zeros(rows + extra)),
        trees,
    )
    return ScoreTrees(features, [(0, booster)], [0.0] * basis.shape[1])


def _parameters(settings: TreeSettings, seed: int, design: sparse.csr_matrix) -> dict[str, Any]:
    return {
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "lambda_l2": settings.ridge,
        "feature_fraction": settings.column_share,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "extra_trees": settings.random_splits,
        "max_bin": 63,
        "feature_pre_filter": False,  # so that a later stage can have smaller leaves
        "zero_as_missing": True,
        "num_threads": idle_threads_for(design.nnz // CELLS_A_THREAD),
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


def load(folder: Path, features: Features, device: str) -> Predictor:
    if (folder / "trees.txt").exists():
        return Trees(features, (folder / "trees.txt").read_text("utf-8"))
    stages, level = json.loads((folder / "trees.json").read_bytes())
    return ScoreTrees(features, [(n, _opened(text)) for n, text in stages], level)


METHOD = Method(
    "Boosted trees",
    fit,
    load,
    search={
        "trees.leaves": (7, 15, 31, 63),
        "trees.rows_a_leaf": (20, 50, 100, 200),
        "trees.ridge": (0, 10, 30, 100),
        "trees.column_share": (0.1, 0.2, 0.4, 0.7),
        "trees.random_splits": (True, False),
    },
    reads=("trees",),
    gives_log_odds=True,
    kinds=tuple(KINDS),
)

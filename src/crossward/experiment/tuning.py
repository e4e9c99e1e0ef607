"""Opt-in tuning: the same number of trials for each method, scored on sites left out in turn."""

import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.cohort.groups import assign_folds
from crossward.errors import InputError, TrainingError
from crossward.experiment.folds import Fold, leave_one_out
from crossward.experiment.settings import Tuning
from crossward.methods.fitted import fit_method, is_trainable
from crossward.methods.registry import get_method
from crossward.methods.settings import MethodSettings, SearchSpace
from crossward.metrics.scores import score


def candidates(space: SearchSpace, trials: int, seed: int) -> list[dict[str, Any]]:
    """The study's own settings first. Methods that share a setting draw the same values for it."""

    def draws(name: str) -> list[Any]:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        rounds = (random.permutation(len(space[name])) for _ in itertools.count())
        return [
            space[name][i]
            for i in itertools.islice(itertools.chain.from_iterable(rounds), trials - 1)
        ]

    columns = {name: draws(name) for name in space}
    return [{}, *({name: columns[name][i] for name in space} for i in range(trials - 1))]


def inner_folds(rows: pl.DataFrame, most: int, *, calendar: bool) -> list[Fold]:
    """Training sites left out in turn, or environments if there is only one site."""
    for column in ("site", "environment"):
        sizes = dict(rows.group_by(column).len().iter_rows())
        if len(sizes) < 2:
            continue
        in_order = calendar and column == "site"
        names = assign_folds(sizes, min(most + in_order, len(sizes)), in_order=in_order)
        folds = []
        for fold in leave_one_out(rows, pl.col(column).replace_strict(names), calendar=in_order):
            # A subject can be in two environments, but must not be on both sides.
            seen = fold.seen & ~fold.external.any().over("subject")
            scorable = rows.filter(fold.external)["label"].drop_nulls().n_unique() == 2
            if scorable and is_trainable(rows.filter(seen)):
                folds.append(Fold(fold.held_out, seen, fold.external))
        if folds:
            return folds
    raise InputError(
        "tuning leaves out training sites or environments in turn, but a fit here has fewer than two "
        "with both outcomes. Name units or years in `environment`, or remove `tuning`."
    )


def tune(
    method: str,
    examples: Examples,
    settings: MethodSettings,
    tuning: Tuning,
    seed: int,
    progress: Callable[[float], None],
    *,
    calendar: bool,
) -> dict[str, Any]:
    """Every trial's mean AUROC, and the changes of the best. `examples` has no held-out row."""
    folds = inner_folds(examples.rows, tuning.folds, calendar=calendar)
    tried = candidates(get_method(method).search, tuning.trials, seed)
    aurocs = np.zeros((len(folds), len(tried)))
    for row, fold in enumerate(folds):
        seen = examples.filter(fold.seen)
        unseen = examples.filter(fold.external & pl.col("label").is_not_null())
        for column, changes in enumerate(tried):
            try:
                fitted, _ = fit_method(method, seen, settings.changed(changes), seed)
                aurocs[row, column] = score(unseen.labels, fitted.predict(unseen)[0])["auroc"]
            except TrainingError:
                aurocs[row, column] = np.nan
            progress((row * len(tried) + column + 1) / aurocs.size)
    means = aurocs.mean(0)
    return {
        "chosen": tried[int(np.nan_to_num(means).argmax())],
        "inner_folds": len(folds),
        "trials": [{"changes": c, "auroc": float(m)} for c, m in zip(tried, means, strict=True)],
    }

"""Planted changes of practice, made to inputs that are already cut at the prediction time.

Each takes a table with `row`, `code` and `hours` before the prediction. None sees an outcome. With
the same seed, a stronger change removes all that a weaker one does.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

TIMED = pl.col("hours").is_not_null()


def thinned(inputs: pl.DataFrame, kept: float, seed: int = 0) -> pl.DataFrame:
    """Each event is kept with this chance."""
    return inputs.filter(~TIMED | (_luck(inputs.height, seed) < kept))


def lost(table: pl.DataFrame, what: pl.Expr, share: float, seed: int = 0) -> pl.DataFrame:
    """This share of the stays has none of the rows that `what` marks."""
    row = table["row"].to_numpy()
    return table.filter(~(what & (_luck(row.max(initial=0) + 1, seed).gather(row) < share)))


def offset(inputs: pl.DataFrame, code: str, amount: float) -> pl.DataFrame:
    """A device reads this much higher."""
    return inputs.with_columns(pl.col("value") + pl.when(code=code).then(amount).otherwise(0))


def charted_late(table: pl.DataFrame, hours: float) -> pl.DataFrame:
    """Everything is stamped this much later, so the latest events miss the prediction."""
    return table.with_columns(pl.col("hours") - hours).filter(~TIMED | (pl.col("hours") >= 0))


def ordered_by_impression(
    inputs: pl.DataFrame, codes: Collection[str], kept: np.ndarray, seed: int = 0
) -> pl.DataFrame:
    """Each event with one of these codes is kept with its row's chance."""
    dropped = _luck(inputs.height, seed) >= pl.Series(kept).gather(inputs["row"])
    return inputs.filter(~(TIMED & pl.col("code").is_in(list(codes)) & dropped))


def _luck(count: int, seed: int) -> pl.Series:
    return pl.Series(np.random.default_rng(seed).random(count))

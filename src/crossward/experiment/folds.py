"""Which rows each fit may see, and which it is tested on."""

from dataclasses import dataclass

import polars as pl

from crossward.cohort.settings import NONE
from crossward.errors import InputError

MOST_FOLDS = 50


@dataclass(frozen=True)
class Fold:
    """Conditions on a cohort's rows. `seen` never overlaps `external`."""

    held_out: str
    seen: pl.Expr
    external: pl.Expr

    @property
    def internal(self) -> pl.Expr:
        return self.seen & (pl.col("part") == "test")

    @property
    def for_fitting(self) -> pl.Expr:
        return self.seen & (pl.col("part") != "test")


def outer_folds(rows: pl.DataFrame, hold_out: str, *, calendar: bool) -> list[Fold]:
    if hold_out == NONE:
        return [Fold(NONE, pl.lit(True), pl.lit(False))]
    names = rows["fold"].unique().sort()
    if len(names) < 2:
        raise InputError(
            f"hold_out: every eligible stay has the {hold_out} {names[0]!r}, so none can be held "
            "out. Hold out a unit or `year`, or set `hold_out: none` for internal validation only."
        )
    if len(names) > MOST_FOLDS:
        raise InputError(
            f"hold_out: {hold_out} has {len(names):,} values, over the limit of {MOST_FOLDS} to "
            "hold out in turn. Group them, as in `folds: 5`."
        )
    return leave_one_out(rows, pl.col("fold"), calendar=calendar)


def leave_one_out(rows: pl.DataFrame, group: pl.Expr, *, calendar: bool) -> list[Fold]:
    """Calendar groups train on the past only, so the first is never held out."""
    starts = rows.group_by(group.alias("name")).agg(pl.col("start").min()).sort("name").rows()
    if not calendar:
        return [Fold(name, group != name, group == name) for name, _ in starts]
    # An earlier stay whose outcome was still open when the period began is not yet the past.
    settled = pl.max_horizontal("start", "prediction_time", "known_at")
    return [
        Fold(name, (group < name) & (settled < start), group == name) for name, start in starts[1:]
    ]

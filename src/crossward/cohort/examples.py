"""What the methods are handed: nothing in it comes from after the prediction time."""

from dataclasses import dataclass

import numpy as np
import polars as pl

INPUT_SCHEMA = pl.Schema(
    {
        "row": pl.UInt32,
        "code": pl.String,
        "hours": pl.Float64,
        "value": pl.Float64,
        "category": pl.String,
    }
)
STATIC_PREFIX = "stay."


@dataclass(frozen=True)
class Examples:
    """`rows` has one stay at one prediction time; `inputs` has what was known by then.

    In `inputs`, `row` is a position in `rows`, and `hours` counts back from the prediction time
    (null for a static input). `category` is the cell's text unless that is a plain number.
    Inputs are sorted by row and code, oldest first.
    """

    rows: pl.DataFrame
    inputs: pl.DataFrame

    def __len__(self) -> int:
        return self.rows.height

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy()

    def filter(self, condition: pl.Expr) -> "Examples":
        keep = self.rows.select(condition.fill_null(False)).to_series()
        inputs = self.inputs.filter(keep.gather(self.inputs["row"]))
        position = keep.cum_sum().gather(inputs["row"]) - 1
        return Examples(self.rows.filter(keep), inputs.with_columns(row=position))

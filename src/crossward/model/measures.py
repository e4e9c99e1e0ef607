"""What is recorded for each stay and variable: whether, how often, how early, and its values."""

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.features.vocabulary import Vocabulary

SHARES = ("presence", "category")  # the other aspects are count, timing and value
KEY = ["variable", "aspect", "name"]


def one_row_a_subject(examples: Examples, most: int | None = None) -> Examples:
    """Rows that are independent, so that the usual tests hold."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    firsts = np.sort(np.unique(examples.rows["subject"].to_numpy()[shuffled], return_index=True)[1])
    chosen = pl.Series(shuffled[firsts][:most]).implode()
    return examples.filter(pl.int_range(pl.len()).is_in(chosen))


def measures(examples: Examples, vocabulary: Vocabulary) -> pl.DataFrame:
    """KEY, row and x. `name` is the category for that aspect. A share lists only its ones."""
    inputs = vocabulary.encode(examples)
    inputs = inputs.with_columns(
        name=pl.Series(vocabulary.codes, dtype=pl.String).gather(inputs["code"]),
        variable=pl.Series(vocabulary.variables, dtype=pl.String).gather(inputs["code"]),
    )
    recordings = vocabulary.usable(examples).select("row", "hours", variable="modality")
    hours = pl.col("hours")
    by_row = (
        pl.concat([inputs, recordings], how="diagonal")
        .group_by("variable", "row")
        .agg(
            presence=pl.lit(1.0),
            count=pl.when(hours.count() > 0).then(pl.len().log()),
            timing=hours.mean(),
            value=pl.col("value").cast(pl.Float64).mean(),
        )
        .unpivot(index=["variable", "row"], variable_name="aspect", value_name="x")
        .drop_nulls("x")
        .with_columns(name=pl.lit(""))
    )
    categories = (
        inputs.filter(pl.col("name") != pl.col("variable"))
        .select("variable", "row", aspect=pl.lit("category"), x=1.0, name="name")
        .unique()
    )
    return pl.concat([by_row, categories]).sort(*KEY, "row")


def summarised(table: pl.DataFrame, rows: int) -> pl.DataFrame:
    """KEY, n, mean and sd. A category's share is among the rows that have its variable."""
    found = table.group_by(KEY, maintain_order=True).agg(
        n=pl.len().cast(pl.Int64), mean=pl.mean("x"), sd=pl.std("x").fill_null(0)
    )
    having = pl.col("n").filter(aspect="presence").first().over("variable")
    among = pl.when(aspect="presence").then(rows).when(aspect="category").then(having)
    return found.with_columns(
        n=among.otherwise("n"), mean=(pl.col("n") / among).fill_null(pl.col("mean"))
    )

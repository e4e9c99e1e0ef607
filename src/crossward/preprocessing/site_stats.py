"""What is recorded of each variable, summed by site and stratum of the outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from crossward.cohort.examples import Examples
from crossward.metrics.heterogeneity import Differences, differences
from crossward.preprocessing.vocabulary import Vocabulary

SHARES = ("presence", "category")  # the other aspects are count, timing and value
KEY = ["variable", "aspect", "name"]


@dataclass(frozen=True)
class SiteStats:
    """The count, total and spread of some readings, in groups that can be merged.

    `sums` has the readings' keys, site, stratum, n, total and m2 (the sum of squared deviations).
    `sizes` has the `rows` of each site and stratum.
    """

    sums: pl.DataFrame
    sizes: pl.DataFrame

    @classmethod
    def of(cls, readings: pl.DataFrame, site: Any, stratum: Any = 0) -> "SiteStats":
        """`readings` has row, x and any keys. `site` and `stratum` have a value for each row."""
        groups, x = pl.DataFrame({"site": site, "stratum": stratum}), pl.col("x")
        keys = [name for name in readings.columns if name not in ("row", "x")]
        sums = (
            readings.hstack(groups[readings["row"]])
            .group_by(*keys, "site", "stratum", maintain_order=True)
            .agg(n=pl.len().cast(pl.Int64), total=x.sum(), m2=x.var(0) * pl.len())
        )
        return cls(sums, groups.group_by("site", "stratum").agg(rows=pl.len().cast(pl.Int64)))

    def by(self, *keys: str) -> pl.DataFrame:
        """These keys, n, total, mean and sd, with all other groups merged."""
        n, total = pl.col("n"), pl.col("total")
        m2 = (pl.col("m2") + n * (total / n - total.sum() / n.sum()) ** 2).sum()
        return self.sums.group_by(keys, maintain_order=True).agg(
            n.sum(), total.sum(), mean=total.sum() / n.sum(), sd=(m2 / (n.sum() - 1).clip(1)).sqrt()
        )

    def differences(
        self, count: int, *, absent_is_zero: bool
    ) -> tuple[Differences, Differences, np.ndarray]:
        """As `heterogeneity.differences`. The sites are numbers, as is the one key, below `count`."""
        sites, strata = self.sizes.select(pl.max("site", "stratum") + 1).row(0)
        n, total, squares = arrays = np.zeros((3, count, sites, strata))
        number, site, stratum = self.sums[:, :3]
        moments = self.sums.select("n", "total", pl.col("m2") + pl.col("total") ** 2 / pl.col("n"))
        arrays[:, number, site, stratum] = moments.to_numpy().T
        if absent_is_zero:
            n[:, self.sizes["site"], self.sizes["stratum"]] = self.sizes["rows"]
        return differences(n, total, squares)


def measures(examples: Examples, vocabulary: Vocabulary) -> pl.DataFrame:
    """KEY, row and x. `name` is the category for that aspect. A share lists only its ones."""
    inputs = pl.DataFrame(vocabulary.encode(examples.apart())._asdict(), nan_to_null=True)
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


def summarised(readings: pl.DataFrame, site: pl.Series) -> pl.DataFrame:
    """KEY, n, mean and sd of some `measures`. A category's share is among those with its variable."""
    having = pl.col("n").filter(aspect="presence").first().over("variable")
    among = pl.when(aspect="presence").then(len(site)).when(aspect="category").then(having)
    mean = (pl.col("n") / among).fill_null(pl.col("mean"))
    found = SiteStats.of(readings, site).by(*KEY)
    return found.select(*KEY, n=among.otherwise("n"), mean=mean, sd="sd")

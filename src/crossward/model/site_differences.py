"""Which variables behave differently between the training sites, or one site's environments."""

from collections import defaultdict

import numpy as np
import polars as pl

from crossward.metrics.heterogeneity import Differences, differences

FALSE_ALARMS = 0.05
MOST_VARIABLES = 500
# In standard deviations within a site.
SMALLEST_LEVEL, SMALLEST_LINK = 0.25, 0.1


def site_differences(table: pl.DataFrame, rows: pl.DataFrame) -> dict[str, list[str]]:
    """`table` is from `measures`, for these rows."""
    site = rows["site" if rows["site"].n_unique() > 1 else "environment"].rank("dense") - 1
    group = (2 * site + rows["label"]).to_numpy()
    common = table.filter(aspect="presence")["variable"].value_counts()
    names = common.sort("count", "variable", descending=True)["variable"].head(MOST_VARIABLES)
    table = table.join(names.to_frame().with_row_index("number"), on="variable")
    counts = table.filter(pl.col("aspect").is_in(["presence", "count"]))
    readings = {
        "values": table.filter(aspect="value"),
        "measuring": counts.group_by("number", "row").agg(pl.sum("x")),  # 1 + log count, or else 0
    }

    found = defaultdict(list)
    for what, reading in readings.items():
        x, row, which = (reading[name].to_numpy() for name in ("x", "row", "number"))
        level, link, sd = differences(
            x, row, which, len(names), group, absent_is_zero=what == "measuring"
        )
        clear = link.estimates * np.sqrt(link.weights)
        flips = (clear.max(1) > 2) & (clear.min(1) < -2)
        for number in _unlike(link, SMALLEST_LINK * sd):
            how = "changes sign" if flips[number] else "differs"
            found[names[number]].append(f"the link of its {what} to the outcome {how}")
        for number in _unlike(level, SMALLEST_LEVEL * sd):
            found[names[number]].append(
                "its values differ" if what == "values" else "it is measured at different rates"
            )
    return dict(found)


def _unlike(found: Differences, smallest: np.ndarray) -> list[int]:
    beyond_chance = found.p_value < FALSE_ALARMS / max(4 * len(smallest), 1)
    return np.flatnonzero(beyond_chance & (found.spread() >= smallest)).tolist()

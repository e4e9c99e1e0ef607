"""Merging environments until each has enough outcomes for the penalties to act."""

import heapq

import polars as pl

from crossward.settings import FEW

OUTCOMES_A_BATCH = 2


def merge_environments(rows: pl.DataFrame, batch_size: int) -> dict[str, int]:
    """A number for each environment. The two with the fewest outcomes merge first.

    "Outcomes" means the rarer class. Two environments stay two if each has a few.
    """
    rarer = int(2 * rows["label"].sum() <= rows.height)
    counts = rows.group_by("environment").agg((pl.col("label") == rarer).sum())
    groups = sorted((count, [name]) for name, count in counts.iter_rows())
    enough = max(FEW, OUTCOMES_A_BATCH * rows.height / batch_size)
    while len(groups) > 1 and groups[0][0] < (enough if len(groups) > 2 else FEW):
        (first, names), (second, more) = heapq.heappop(groups), heapq.heappop(groups)
        heapq.heappush(groups, (first + second, sorted(names + more)))
    members = sorted(names for _, names in groups)
    return {name: number for number, names in enumerate(members) for name in names}

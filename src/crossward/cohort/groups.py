"""Sites, calendar periods, environments and folds."""

import heapq

import numpy as np
import polars as pl

from crossward.cohort.settings import NONE, PERIODS, CohortSettings
from crossward.errors import InputError
from crossward.sources.records import Records
from crossward.sources.stays import groups


def is_period(records: Records, name: str) -> bool:
    """`year` is a calendar period even if the file has such a column, so that time runs forward."""
    return name in PERIODS and (records.columns.dated or not records.columns.has(name))


def group_of(records: Records, name: str, key: str) -> pl.Series:
    """For each stay, its site, its calendar period, or its value in a column."""
    if name in ("site", NONE):
        return records.stays["site"]
    if not is_period(records, name):
        return groups(records.columns, name, key)
    if records.data.dates_shifted or not records.columns.dated:
        cause = "were shifted for privacy" if records.data.dates_shifted else "are absent"
        raise InputError(
            f"{key}: {name} needs real start dates, but those in {records.columns.where} {cause}. "
            "Use a column, such as a site or a unit."
        )
    start = records.columns.clock.local(records.stays["start"])
    if (start.dt.year() >= 2100).any():
        raise InputError(
            f"{key}: {records.columns.where} has stays after the year 2100, so its dates were "
            f"shifted for privacy and {name} means nothing. Use a column, such as a site or a unit."
        )
    if name == "quarter":
        return start.dt.strftime("%Y-Q") + start.dt.quarter().cast(pl.String)
    return start.dt.strftime("%Y" if name == "year" else "%Y-%m")


def environment_of(records: Records, settings: CohortSettings) -> pl.Series:
    """Every combination of the named groups is an environment."""
    names = settings.environment or (settings.hold_out,)
    parts = [group_of(records, name, "environment").fill_null("unknown") for name in names]
    return pl.select(pl.concat_str(parts, separator=" / ")).to_series()


def assign_folds(sizes: dict[str, int], folds: int | None, *, in_order: bool) -> dict[str, str]:
    """Each site's fold. Folds are balanced on stays alone: outcomes play no part."""
    sites = sorted(sizes)
    if folds is None:
        return {site: site for site in sites}
    if folds > len(sites):
        raise InputError(f"folds is {folds}, but there are only {len(sites)} sites. Lower it.")
    if in_order:
        blocks = np.array_split(np.array(sites), folds)
        return {str(site): f"{block[0]} to {block[-1]}" for block in blocks for site in block}
    filling = [(0, fold) for fold in range(1, folds + 1)]
    assigned = {}
    for site in sorted(sites, key=lambda site: -sizes[site]):
        size, fold = heapq.heappop(filling)
        heapq.heappush(filling, (size + sizes[site], fold))
        assigned[site] = f"fold {fold:0{len(str(folds))}}"
    return assigned

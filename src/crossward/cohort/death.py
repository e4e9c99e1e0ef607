"""Death in hospital, from whichever of a flag, a time or an event the source has."""

from datetime import timedelta

import polars as pl

from crossward.errors import InputError
from crossward.sources.codes import matching
from crossward.sources.records import Records
from crossward.sources.times import TIME

DEATH_CODES = ("death", "MEDS_DEATH*")


def deaths(records: Records, grace: timedelta) -> tuple[pl.Series, pl.Series]:
    """For each stay, whether it ended in death (null if unknown), and when.

    A flag decides. Without one, a death stamped up to `grace` after the end belongs to the stay,
    unless another stay had begun.
    """
    columns = records.columns
    stamped = _stamped(records)
    if stamped is None and not columns.has("died"):
        raise InputError(
            f"The task needs to know who died, but {columns.where} has no `died` or `death_time` "
            "column, and there is no `death` event. Name one in data.columns, or derive it, as in "
            "`derive: {died: \"status = 'Expired'\"}`."
        )
    stays = records.stays.with_columns(stamped=pl.lit(None, TIME) if stamped is None else stamped)
    if columns.has("hospital_end"):  # an ICU stay ends before the patient leaves
        stays = stays.with_columns(end=columns.times("hospital_end", "task"))
    death, end = pl.col("stamped"), pl.col("end")
    if columns.has("died"):
        died = pl.lit(columns.truth("died", "task"))
    elif records.has_end:
        later = pl.col("start").shift(-1).over("subject", order_by="order")
        overtaken = ((later <= death) & (death > end) & records.shares_clock).fill_null(False)
        died = death.is_not_null() & (death <= end + grace).fill_null(True) & ~overtaken
    else:
        raise InputError(
            f"A death counts only if it is in hospital, but {columns.where} has neither `end` times "
            "nor a `died` flag. Name one in data.columns."
        )
    if columns.has("death_undated"):
        died = pl.when(died | ~columns.truth("death_undated", "task")).then(died)
    found = stays.select(died=died, time=pl.when(died).then(pl.min_horizontal(death, end)))
    return found["died"], found["time"]


def _stamped(records: Records) -> pl.Series | None:
    if records.columns.has("death_time"):
        return records.columns.times("death_time", "task")
    events = records.events
    if events is None or not (codes := matching(events["code"], DEATH_CODES)):
        return None
    found = events.filter(pl.col("code").is_in(codes), happened())
    # One with no time belongs to the end of its stay.
    found = found.with_columns(pl.col("time").fill_null(records.stays["end"].gather(found["stay"])))
    if found["time"].has_nulls():
        raise InputError("Some death events have no time and no finished stay. Give them a time.")
    owner = "subject" if records.shares_clock else "stay"
    first = found.group_by(owner).agg(pl.col("time").min())
    return records.stays.join(first, on=owner, how="left", maintain_order="left")["time"]


def happened() -> pl.Expr:
    """An event whose value is 0 or "no" records that the thing did not happen."""
    denied = pl.col("category").cast(pl.String).is_in(["0", "no", "n", "false"]).fill_null(False)
    return pl.col("value").ne_missing(0) & ~denied

"""Labels for an outcome that has a time."""

import polars as pl

from crossward.cohort.flow import UNKNOWN, Flow
from crossward.cohort.settings import Task
from crossward.cohort.timing import follow_up_end, require_end
from crossward.errors import InputError
from crossward.settings import format_duration
from crossward.sources.records import Records
from crossward.sources.times import TIME


def label_by_window(
    flow: Flow, records: Records, task: Task, occurred: pl.Series, time: pl.Series
) -> Flow:
    """1 if the outcome falls in (prediction time + gap, prediction time + horizon].

    For each stay, `occurred` says whether the outcome was recorded (null if nobody knows) and
    `time` says when. A 0 needs the stay to have been observed for the whole window.
    """
    flow = flow.with_columns(occurred=flow.by_stay(occurred), onset=flow.by_stay(time))
    now, onset, end = pl.col("prediction_time"), pl.col("onset"), pl.col("end")
    flow = flow.exclude("Outcome by the prediction time", onset <= now)
    if task.gap:
        reason = f"Outcome within {format_duration(task.gap)} of the prediction time"
        flow = flow.exclude(reason, onset <= now + task.gap)
    if (task.horizon or task.gap) and (untimed := flow.count(pl.col("occurred") & onset.is_null())):
        raise InputError(
            f"task.horizon and task.gap need the outcome's time, which {untimed:,} stays with the "
            f"outcome lack in {records.columns.where}. Add the times, or remove those keys."
        )

    ended = end.is_not_null() if records.has_end else pl.lit(True)
    if task.horizon is None:
        positive = pl.col("occurred")
        observed = ended if task.kind == "mortality" else pl.lit(True)
        known_at = pl.coalesce(onset, end)
    else:
        closes = now + task.horizon
        positive = pl.col("occurred") & (onset <= closes).fill_null(False)
        stops = follow_up_end(records)
        followed = pl.lit(None, TIME) if stops is None else pl.lit(flow.by_stay(stops))
        observed = (pl.max_horizontal(onset, end, followed) >= closes).fill_null(False)
        if task.kind == "mortality" or task.at_stay_end == "negative":
            observed = observed | ended
            closes = pl.min_horizontal(closes, end)
        elif task.at_stay_end is None and flow.count(~positive & ~observed & ended):
            raise InputError(
                "Some stays end before task.horizon does, with no outcome. Set task.at_stay_end to "
                "`negative` if the outcome only counts within the stay, or else to `unknown`."
            )
        elif stops is None:
            require_end(records, "Telling who was followed for the whole of task.horizon")
        known_at = pl.min_horizontal(onset, closes)
    flow = flow.with_columns(label=pl.when(positive | observed).then(positive), known_at=known_at)
    flow = flow.exclude(f"{UNKNOWN}: blank", pl.col("occurred").is_null())
    return flow.exclude(f"{UNKNOWN}: follow-up ends too soon", pl.col("label").is_null())

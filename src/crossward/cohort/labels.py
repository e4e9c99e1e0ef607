"""Each kind of task gives a flow its `label`, and `known_at`, the time when that was settled."""

import polars as pl

from crossward.cohort.cut import KNOWN_AT_END
from crossward.cohort.death import death_times, deaths
from crossward.cohort.flow import UNKNOWN, Flow
from crossward.cohort.follow_up import TOO_SOON, within_horizon
from crossward.cohort.occurrences import occurrences
from crossward.cohort.settings import Task
from crossward.cohort.timing import follow_up_end, open_until, require_end
from crossward.data.codes import is_billed, matching
from crossward.data.parsing.times import END_OF_DAY, TIME, is_day_end
from crossward.data.records import Records
from crossward.errors import InputError, suggest
from crossward.settings import format_duration

MEANING = {"negative": False, "positive": True}


def column(flow: Flow, records: Records, task: Task) -> Flow:
    columns, sql = records.columns, str(task.label)
    label = columns.truth(sql, "task.label")
    computed = not columns.has(sql) or columns.is_derived(sql)
    if computed and not task.if_unknown and (nulls := flow.count(flow.by_stay(label).is_null())):
        raise InputError(
            f"task.label: `{sql}` meets a blank in {nulls:,} stays of {columns.where}. Say what "
            "that means in task.if_unknown: exclude, negative or positive."
        )
    if task.if_unknown in MEANING:
        label = label.fill_null(MEANING[task.if_unknown])
    if not task.outcome_time:
        flow = flow.with_columns(label=flow.by_stay(label), known_at=pl.col("end"))
        return flow.exclude(f"{UNKNOWN}: blank", pl.col("label").is_null())
    occurred, time = label, columns.times(task.outcome_time, "task.outcome_time")
    time = pl.select(pl.when(occurred).then(time)).to_series()
    untimed = flow.by_stay(occurred & time.is_null()).fill_null(False)
    flow = flow.exclude(f"{UNKNOWN}: its time is blank", untimed)
    return label_by_window(flow, records, task, occurred, time)


def mortality(flow: Flow, records: Records, task: Task) -> Flow:
    return label_by_window(flow, records, task, *deaths(records, task.death_grace))


def deterioration(flow: Flow, records: Records, task: Task) -> Flow:
    """The first of the named events. `death` stands for death in hospital, however it is recorded."""
    names = [name for name in task.events if name.lower() != "death"]
    times = [_first_event(records, task, names)] if names else []
    occurred = pl.lit(False)
    if len(names) < len(task.events):
        died, death_time = deaths(records, task.death_grace)
        occurred = pl.lit(died)
        times.append(death_time)
    onset = pl.min_horizontal(times)
    found = records.stays.select(occurred=onset.is_not_null() | occurred, time=onset)
    return label_by_window(flow, records, task, found["occurred"], found["time"])


def _first_event(records: Records, task: Task, names: list[str]) -> pl.Series:
    events, stays = records.events, records.stays
    if events is None:
        raise InputError(
            f"task.events names event codes, but {records.data.place} has no events table. Add one, "
            "or use kind: column."
        )
    for name in names:
        if not matching(records.codes["code"], [name]):
            raise InputError(
                f"task.events: no event in {records.data.place} has the code {name!r}. "
                f"{suggest(name, records.codes['code'])}"
            )
    found = occurrences(
        records, events.filter(pl.col("code").is_in(matching(events["code"], names)))
    )
    late = found.filter(KNOWN_AT_END)
    named = matching(late["code"], records.data.billing_codes, is_billed)
    if (untimed := late.filter(pl.col("time").is_null() | pl.col("code").is_in(named))).height:
        raise InputError(
            f"task.events: some {untimed['code'][0]!r} events have no time or are billing codes, so "
            "they cannot be placed before or after the prediction. Name events that have times."
        )
    for code in late["code"].unique().cast(pl.String).sort():
        records.ledger.doubt(
            code,
            f"Some {code!r} events come from billing, so their times may be only the stay's start",
            "Name events in task.events that were recorded as they happened.",
        )
    pairs = stays.join(found.select("subject", "time", of_stay="stay"), on="subject")
    time, own, end = pl.col("time"), pl.col("of_stay") == pl.col("stay"), pl.col("end")
    # One that is dated only to the stay's last day happened by its end.
    last_day = is_day_end(time) & end.is_between(time - END_OF_DAY, time)
    pairs = pairs.with_columns(time=pl.when(last_day).then(end).otherwise(time))
    counts = own  # without a shared clock, only the stay's own events can be placed
    if records.shares_clock:
        in_stay = own.fill_null(False) | (time <= end).fill_null(True)
        counts = (time >= pl.col("start")) & (in_stay | (task.at_stay_end == "unknown"))
    first = pairs.filter(counts).group_by("stay").agg(time.min())
    return stays.join(first, on="stay", how="left", maintain_order="left")["time"]


def label_by_window(
    flow: Flow, records: Records, task: Task, occurred: pl.Series, time: pl.Series
) -> Flow:
    """1 if the outcome falls in (prediction time + gap, prediction time + horizon].

    For each stay, `occurred` says whether the outcome was recorded (null if nobody knows) and
    `time` says when. Someone who was followed for only part of the window is censored there.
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
    is_blank = pl.col("occurred").is_null()
    if task.window is not None:  # in a stay that is still open, a blank means not yet
        is_blank = is_blank & flow.by_stay(open_until(records)).is_null()
    flow = flow.exclude(f"{UNKNOWN}: blank", is_blank)
    if task.window is not None:
        return _with_follow_up(flow, records, task, ended)
    positive, observed = pl.col("occurred"), ended if task.kind == "mortality" else pl.lit(True)
    label = pl.when(positive | observed).then(positive)
    flow = flow.with_columns(label=label, known_at=pl.coalesce(onset, end))
    return flow.exclude(TOO_SOON, pl.col("label").is_null())


def _with_follow_up(flow: Flow, records: Records, task: Task, ended: pl.Expr) -> Flow:
    """Leaving competes with an outcome that counts only in the stay, and otherwise death does."""
    onset, end, closes = pl.col("onset"), pl.col("end"), pl.col("prediction_time") + task.window
    stops = follow_up_end(records)
    until = pl.lit(flow.by_stay(open_until(records) if stops is None else stops))
    followed = pl.max_horizontal(end, until)
    lost = onset.is_null() & (followed < closes).fill_null(True)
    competing = pl.lit(None, TIME)
    if task.kind == "mortality" or task.at_stay_end == "negative":
        competing, closes = pl.when(onset.is_null()).then(end), pl.min_horizontal(closes, end)
        if not records.has_end:
            followed = closes
        elif stops is not None and flow.count(lost & end.is_null() & until.is_not_null()):
            # Where open stays are censored, what the others did later must not count either.
            onset, competing = (
                pl.when((t <= until).fill_null(True)).then(t) for t in (onset, competing)
            )
            followed = pl.coalesce(until, end)
    elif task.at_stay_end is None and flow.count(lost & ended):
        raise InputError(
            "Some stays end before task.horizon does, with no outcome. Set task.at_stay_end to "
            "`negative` if the outcome only counts within the stay, or else to `unknown`."
        )
    else:
        if stops is None:
            require_end(records, "Telling who was followed for the whole of task.horizon")
        if flow.count(lost):
            competing = pl.lit(flow.by_stay(death_times(records, task.death_grace)))
            competing = pl.when(onset.is_null(), competing <= followed).then(competing)
            onset = _while_followed(flow, records, task, followed, stated=stops is not None)
    flow = flow.with_columns(known_at=pl.min_horizontal(onset, closes))
    return within_horizon(flow, task, outcome=onset, competing=competing, followed=followed)


def _while_followed(
    flow: Flow, records: Records, task: Task, followed: pl.Expr, *, stated: bool
) -> pl.Expr:
    """To count a later outcome, and not the later time of those who had none, would inflate the risk."""
    onset = pl.col("onset")
    # A death in hospital may be stamped after the discharge, and a bare date counts from its day's end.
    is_death = onset == flow.by_stay(death_times(records, task.death_grace))
    grace = pl.when(is_death).then(task.death_grace).when(is_day_end(onset)).then(END_OF_DAY)
    is_late = ((onset > followed) & (onset > pl.col("end") + grace).fill_null(True)).fill_null(
        False
    )
    late = flow.count(is_late & (onset <= pl.col("prediction_time") + task.window))
    if late and not stated:
        records.ledger.doubt(
            "at_stay_end",
            "Some outcomes come after their stay ended, but those with no outcome are followed only "
            "until theirs did",
            "Say in data.follow_up_end how long everyone was followed. Otherwise the later outcomes "
            "cannot be counted.",
        )
    return pl.when(~is_late).then(onset)

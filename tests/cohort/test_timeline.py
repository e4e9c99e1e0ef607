from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import crossward
from crossward.api.prepare import prepare
from crossward.cohort.examples import ELAPSED, Examples
from crossward.cohort.timeline import HOUR, Timeline, stamps
from crossward.diagnostics.scenarios import scenarios
from crossward.metrics.ranges import Ranges
from crossward.preprocessing.summaries import SUMMARIES, summarise
from crossward.preprocessing.vocabulary import Coded
from helpers import at, cohort, cohort_of, on_frames, write_study

HOURLY = {"kind": "mortality", "predict_at": {"every": "2h"}}
# An event's stay, its half hour and a second either side, its code, and its value.
EVENTS = st.lists(
    st.tuples(
        st.integers(0, 1),
        st.integers(-4, 26),
        st.integers(-1, 1),
        st.sampled_from("ab"),
        st.sampled_from([None, -2.5, -1.0, 0.1, 0.7, 3.0]),
    ),
    min_size=1,
    max_size=40,
)
LOOKBACKS = st.sampled_from([None, 1, 3, 30])


def every_two_hours(folder, events, lookback):
    """Two stays of 12 hours, and what each of their 12 rows should know: code, hours before, value."""
    table = [
        (stay, half / 2 + second / 3600, code, value) for stay, half, second, code, value in events
    ]
    stays = {"subject_id": [0, 1], "start": at(0), "end": at(12), "y": [0, 1], "age": [50, 60]}
    stay, hour, code, value = zip(*table, strict=True)
    task = {"label": "y", "predict_at": {"every": "2h"}} | (
        {"lookback": f"{lookback}h"} if lookback else {}
    )
    written = {"subject_id": stay, "time": list(map(at, hour)), "code": code, "value": value}
    study = write_study(folder, stays, written, {"static": "age"}, task=task)
    known = [
        [
            (c, now - h, v)
            for s, h, c, v in table
            if s == stay and now - (lookback or now) <= h <= now
        ]
        + [("stay.age", None, 50.0 + 10 * stay)]
        for stay in (0, 1)
        for now in range(2, 13, 2)
    ]
    return cohort_of(study).examples, known


def as_inputs(known):
    rows = [(row, *one) for row, own in enumerate(known) for one in own]
    types = {"row": pl.UInt32, "code": pl.String, "hours": pl.Float64, "value": pl.Float64}
    return pl.DataFrame(rows, types, orient="row").sort("row", "code", -pl.col("hours"), "value")


@given(EVENTS, LOOKBACKS, st.lists(st.booleans(), min_size=12, max_size=12), st.integers(0, 11))
def test_each_event_is_stored_once_and_known_when_it_should_be(
    tmp_path_factory, events, lookback, keep, start
):
    examples, known = every_two_hours(tmp_path_factory.mktemp("timeline"), events, lookback)
    assert examples.events.height <= len(events) + 2
    some = examples.filter(np.array(keep))
    kept = [own for own, is_kept in zip(known, keep, strict=True) if is_kept]
    for found, expected in (
        (examples, known),
        (some, kept),
        (examples.slice(start, 4), known[start : start + 4]),
        (Examples.joined([some, examples]), kept + known),
    ):
        assert_frame_equal(found.inputs.drop("category"), as_inputs(expected))
        assert found.timeline.counts(*stamps(found.events)).tolist() == list(map(len, expected))


@given(EVENTS)
def test_a_late_stamp_moves_an_event_to_a_later_prediction(tmp_path_factory, events):
    examples, known = every_two_hours(tmp_path_factory.mktemp("late"), events, None)
    late = examples.timeline.known(examples.timeline.delayed(examples.events, 2.5))
    expected = as_inputs(known).with_columns(pl.col("hours") - 2.5).remove(pl.col("hours") < -1e-9)
    assert_frame_equal(late.drop("category"), expected)


def plainly(hours, x, span):
    """The summaries of one row's values of one code, by their definitions."""
    t = -hours / span
    slope = np.sum((t - t.mean()) * x) / (np.sum((t - t.mean()) ** 2) + 1 / 8)
    recent = np.average(x, weights=np.exp((4 * t).clip(-30)))
    return [
        x[-1],
        x[0],
        x.min(),
        x.max(),
        x.mean(),
        np.median(x),
        recent,
        x.std(),
        slope.clip(-3, 3),
    ]


@given(EVENTS, LOOKBACKS, st.sampled_from([0.01, 0.6, 24]), st.booleans())
def test_summaries_carried_forward_are_those_of_each_row_alone(
    tmp_path_factory, events, lookback, span, apart
):
    examples, known = every_two_hours(tmp_path_factory.mktemp("carried"), events, lookback)
    examples = examples.apart() if apart else examples
    timed = examples.events.drop_nulls("hours")
    code = (timed["code"] == "b").to_numpy() * 1
    found = summarise(
        Coded(*stamps(timed), code, timed["value"].to_numpy()), code, examples.timeline, span
    )
    expected = as_inputs(known).drop_nulls("hours").partition_by("row", "code", as_dict=True)
    assert [(row, "ab"[n]) for row, n in zip(found.row, found.code, strict=True)] == list(expected)
    for number, own in enumerate(expected.values()):
        summary = found.take(number)
        assert (summary.events, summary.hours) == pytest.approx((own.height, own["hours"][-1]))
        hours, x = own.drop_nulls("value").select("hours", "value").to_numpy().T
        values = plainly(hours, x, span) if len(x) else [np.nan] * len(SUMMARIES)
        assert summary.values == pytest.approx(values, abs=2e-5, nan_ok=True)


def test_long_ranges_match_numpy():
    random = np.random.default_rng(0)
    x, group = random.normal(size=3000).round(1).clip(-3, 3), np.arange(3000) // 1000
    ends = np.sort(random.integers(0, 1000, (400, 2))) + 1000 * random.integers(0, 3, (400, 1))
    ranges = Ranges(ends[:, 0], ends[:, 1] + 1)
    parts = [x[first : last + 1] for first, last in ends]
    assert ranges.median(x, group) == pytest.approx(list(map(np.median, parts)))
    assert ranges.reduce(np.add, x) == pytest.approx(list(map(np.sum, parts)))
    assert ranges.reduce(np.minimum, x).tolist() == list(map(np.min, parts))


def test_thinning_favours_no_hour_and_no_length_of_stay():
    lengths = np.resize([4, 40], 4000)
    stay = np.repeat(np.arange(4000), lengths)
    hour = np.concatenate([np.arange(n) for n in lengths])
    examples = Examples(
        pl.DataFrame({"hour": hour}), pl.DataFrame(), timeline=Timeline(stay, hour * HOUR)
    )
    keep = examples.spaced(len(hour) // 4)
    for group in (hour, lengths[stay]):
        shares = [keep[group == own].mean() for own in np.unique(group)]
        assert shares == pytest.approx([0.25] * len(shares), abs=0.04)
    assert Examples(examples.rows, pl.DataFrame()).spaced(1000).all()


@pytest.mark.parametrize("method", ["boosted_trees", "additive", "supervised"])
def test_a_repeating_model_learns_from_the_time_since_admission(method, tmp_path):
    """Only those who die stay past hour 20, and nothing that is recorded tells them apart."""
    stays, events = cohort()
    died = pl.int_range(pl.len()) % 4 == 0
    stays = stays.with_columns(
        died=died,
        end=pl.col("start")
        + pl.when(died).then(timedelta(hours=60)).otherwise(timedelta(hours=21)),
    )
    study = on_frames(stays, events, task=HOURLY, training={"max_steps": 100, "batch_size": 256})
    crossward.train(study, tmp_path / "model", method=method)
    risks = crossward.predict(tmp_path / "model", study, explain=True).filter(subject_id="P0000")
    assert risks["risk"][0] < 0.5 < risks["risk"][-1]
    assert risks["contributions"][-1][0]["variable"] == ELAPSED.removeprefix("stay.")


def test_a_note_lasts_as_long_as_its_event_is_known():
    stays, events = cohort()
    study = on_frames(stays, events, task=HOURLY | {"lookback": "5h"})
    model, one = crossward.train(study), stays.head(1)
    wrong = events.head(1).with_columns(time=one["start"] + timedelta(hours=3), value=-7.0)
    own = pl.concat([events.filter(subject_id="P0000"), wrong])
    notes = crossward.predict(model, on_frames(one, own))["notes"].head(6)
    assert notes.str.contains("lactate has a value that is not possible").fill_null(
        False
    ).to_list() == [False, True, True, True, False, False]


def test_a_copied_event_has_the_very_hours_of_one_that_is_cut_afresh():
    stays, events = cohort(60)
    events = events.with_columns(pl.col("time") + pl.duration(seconds=37 * pl.int_range(pl.len())))
    repeated, once = (
        prepare(on_frames(stays, events, task=HOURLY | {"predict_at": at})).cohort.examples
        for at in ({"every": "2h"}, "30h")
    )
    assert repeated.filter(repeated.timeline.elapsed == 30 * HOUR).inputs.equals(once.inputs)


def test_one_long_stay_does_not_set_how_late_charting_is_made():
    stays, events = cohort(90)
    long = stays.with_columns(
        end=pl.when(subject_id="P0000")
        .then(pl.col("start") + timedelta(hours=3000))
        .otherwise("end")
    )
    model = crossward.train(on_frames(stays, events, task=HOURLY))
    usual, with_it = (
        [s.strength for s in scenarios(model, e, np.ones(len(e))) if s.kind == "late_charting"]
        for e in (
            prepare(on_frames(own, events, task=HOURLY)).cohort.examples for own in (stays, long)
        )
    )
    assert usual == with_it == ["by 4 h", "by 10 h", "by 20 h"]

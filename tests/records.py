"""Records for `Model.score`, and what `predict` says of the same stay."""

from datetime import timedelta

import polars as pl
import pytest
from hypothesis import strategies as st

import crossward
from helpers import T0

EVENT_KEYS = ("time", "result_time", "code", "value", "unit")


def as_text(rows, keys):
    """As a CSV file would have them."""
    cells = [{k: None if row.get(k) is None else str(row[k]) for k in keys} for row in rows]
    return pl.DataFrame(cells, dict.fromkeys(keys, pl.String)).with_columns(subject_id=pl.lit("p"))


def predicted(model, record, **options):
    """The rows of `predict` for the stay's last prediction time."""
    stays, events = (
        as_text([record["stay"]], list(record["stay"])),
        as_text(record.get("events", []), EVENT_KEYS),
    )
    recordings = record.get("recordings")
    recordings = (
        as_text(recordings, sorted({k for own in recordings for k in own})) if recordings else None
    )
    data = {
        "time_unit": record.get("time_unit", model.inputs.time_unit),
        "midnight": model.inputs.midnight or "exact",
    }
    study = crossward.study_from_frames(stays, events, recordings, data=data)
    table = crossward.predict(model, study, as_of=record.get("at"), **options)
    return table.filter(pl.col("prediction_time").eq_missing(pl.col("prediction_time").last()))


def assert_same(model, record):
    """Gives the status, or None if both refuse the record."""
    try:
        table = predicted(model, record)
    except crossward.InputError:
        with pytest.raises(crossward.InputError):
            model.score(record)
        return None
    answer, key = model.score(record), model.outcome.key
    assert answer["status"] == table["status"][0]
    assert " ".join(answer["notes"]).startswith(table["notes"][0] or "")
    for name in {"risk", "prediction", "low", "high"} & {*table.columns}:
        by_output = key and answer["status"] == "scored"
        expected = dict(table.select(key, name).rows()) if by_output else table[name][0]
        assert answer[name] == (expected and pytest.approx(expected, rel=1e-5, abs=1e-5))
    return answer["status"]


def records(stay, cells, *, dated=True):
    """`stay` has the values that each input may take, and `cells` each code's values and units."""
    # Whole hours fall on the edges of windows, and on midnight.
    hours = st.one_of(st.integers(-3, 30), st.floats(-3, 30).map(lambda x: round(x, 3)))
    stamps = hours.map(lambda own: (T0 + timedelta(hours=own)).isoformat())
    times = st.one_of(stamps, stamps, stamps, stamps.map(lambda own: own[:10])) if dated else hours
    events = st.one_of(
        st.fixed_dictionaries(
            {
                "time": times,
                "code": st.just(code),
                "value": st.sampled_from(values),
                "unit": st.sampled_from(units),
            },
            optional={"result_time": times},
        )
        for code, (values, units) in cells.items()
    )
    ends = st.sampled_from([None, None, None, 5, 24, 40]).map(
        lambda own: (T0 + timedelta(hours=own)).isoformat() if own and dated else own
    )
    fields = {name: st.sampled_from(values) for name, values in stay.items()} | {"end": ends}
    return st.fixed_dictionaries(
        {
            "stay": st.fixed_dictionaries(
                fields | ({"start": st.just(T0.isoformat())} if dated else {})
            ),
            "events": st.lists(events, min_size=3, max_size=25),
            "at": st.sampled_from(["24h", "29.5h", "40h", "24h", "13.5h"]),
        }
    )

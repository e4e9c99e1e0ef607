import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache

import jsonschema
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings

import crossward
from crossward.methods.registry import BUILT_IN
from helpers import QUICK, T0, at, cohort, on_frames
from records import assert_same, predicted, records

MORTALITY = {"kind": "mortality", "predict_at": "24h"}
HOURLY = MORTALITY | {"predict_at": {"every": "6h"}}
DATA = {
    "static": ["age", "sex", "ward", "smoker", "bmi"],
    "derive": {"bmi": "weight / height / height * 10000"},
    "categorical": ["ward", "rhythm"],
    "missing": {"*": [-9]},
    "levels": {"sex": {"W": "F"}, "marker": {"trace": "0.5"}},
    "units": {"creatinine": {"H1": "umol/L", "*": "mg/dL"}},
    "unit_names": {"mmolar": "mmol/L"},
    "ignore": ["private*"],
    "billing_codes": ["bill*"],
}
STAY = {
    "site": ["H0", "H1", None],
    "age": [*range(25, 90, 4), 45.5, "> 89", "71", None, -9, 999],
    "sex": ["M", "F", "f", "male", "W", "M", None],
    "ward": [1, 2, "3", 3.0, 1, 2, 1, 2, 7],
    "smoker": [0, 1, True, "no", "Y", None, "NA"],
    "weight": [60, 80.5, 95, None],
    "height": [160, "175", 182],
}
CELLS = {
    "lactate": (
        [0.9, 1.6, 4.1, 9, "4.2 H", "<0.5", "2,5", None, -7, -9, "NA"],
        [None, "mmol/L", "mmolar", "mg/dL"],
    ),
    "creatinine": ([0.7, 1, 2.2, 90], [None, "mg/dL", "umol/L"]),
    "temperature": ([36.5, 38, 98.6, 44], [None, "degC", "degF"]),
    "marker": ([3, 5.5, 7, 900, "trace", "haemolysed"], [None]),
    "rhythm": ([1, 2, "2", 5], [None]),
    "oxygen": ([None, "yes"], [None]),
    "bill 1": ([None], [None]),
    "private": ([1], [None]),
    "new": ([1, "x"], [None]),
}


@cache
def tables():
    stays, events = cohort()
    random, n = np.random.default_rng(1), stays.height
    stays = stays.with_columns(
        ward=random.integers(1, 4, n),
        smoker=random.integers(0, 2, n),
        weight=random.normal(78, 12, n).round(),
        height=random.normal(171, 9, n).round(),
        days=random.exponential(20, n) / (1 + 3 * stays["died"].to_numpy()),
    ).with_columns(fate=(pl.col("died") * 2 + pl.col("smoker")).clip(0, 2))
    at_h1 = pl.col("subject_id").is_in(stays.filter(site="H1")["subject_id"].implode())
    events = events.with_columns(
        value=pl.when(at_h1, code="creatinine").then(pl.col("value") * 88.4).otherwise("value"),
        unit=pl.col("code").replace_strict({"lactate": "mmol/L"}, default=None),
    )
    others = (
        stays.filter(pl.Series(random.random(n) < 0.3 + 0.5 * stays["died"].to_numpy())).select(
            "subject_id", time=pl.col("start") + timedelta(hours=9), code=pl.lit(code), value=value
        )
        for code, value in (
            ("rhythm", 1.0 + pl.col("died")),
            ("oxygen", None),
            ("bill 1", None),
            ("private", 1.0),
        )
    )
    return stays, pl.concat([events, *others], how="diagonal_relaxed")


def trained(method, task=MORTALITY, data=None, **keys):
    stays, events = tables()
    study = on_frames(stays, events, DATA | (data or {}), task=task, **keys)
    return crossward.train(study, method=method)


@pytest.fixture(scope="module")
def model():
    return trained(
        "recommended", methods=["recommended", "supervised", "boosted_trees", "additive"]
    )


def over_records(model, most, **options):
    statuses = Counter()

    @settings(max_examples=most)
    @given(records(STAY, CELLS, **options))
    def compare(record):
        statuses[assert_same(model, record)] += 1

    compare()
    assert statuses["scored"]
    return statuses


def test_score_and_predict_agree_over_generated_records(model):
    assert over_records(model, 200).keys() >= {"scored", "invalid", "ended", "too_early"}


@pytest.mark.parametrize("method", BUILT_IN)
def test_they_agree_for_every_method(method):
    over_records(trained(method, training=QUICK["training"] | {"max_steps": 4}), 6)


@pytest.mark.parametrize("method", ["supervised", "boosted_trees", "additive", "logistic"])
@pytest.mark.parametrize(
    "task",
    [
        {"kind": "survival", "time": "days", "event": "died", "horizon": ["5d", "20d"]},
        {"kind": "continuous", "label": "days"},
        {"kind": "classes", "label": "fate"},
    ],
    ids=lambda task: task["kind"],
)
def test_they_agree_for_every_outcome(task, method):
    over_records(trained(method, task | {"predict_at": "24h"}, {"time_unit": "days"}), 6)


@pytest.mark.parametrize(
    ("method", "task", "keys"),
    [
        ("boosted_trees", HOURLY, {}),
        ("additive", HOURLY | {"lookback": "26h"}, {"data": {"midnight": "unknown"}}),
        ("supervised", HOURLY, {"network": {"size": "medium"}}),
        ("supervised", MORTALITY, {"network": {"windows": 3}}),
        ("supervised", MORTALITY, {"network": {"tokens": "event"}}),
        ("logistic", {"label": "died", "predict_at": "discharge"}, {"accept": ["died"]}),
    ],
)
def test_they_agree_for_every_timing_and_kind_of_token(method, task, keys):
    over_records(trained(method, task, **keys), 30)


def test_times_may_be_numbers_where_the_models_were():
    over_records(trained("logistic", data={"time_unit": "hours"}), 30, dated=False)


def usual(**changes):
    stay = {
        "start": "2024-03-14T08:00",
        "age": 71,
        "sex": "F",
        "ward": 1,
        "smoker": 0,
        "weight": 70,
        "height": 170,
    }
    return {
        "stay": stay,
        "events": [{"time": "2024-03-14T09:30", "code": "lactate", "value": 1.5}],
    } | changes


def with_event(**changes):
    return usual(events=[usual()["events"][0] | changes])


def test_a_repeating_model_scores_the_very_moment():
    model, record = trained("logistic", HOURLY), usual(at="14h")
    before = model.score(record)
    record["events"].append({"time": at(13.5), "code": "lactate", "value": 9})
    after = model.score(record)
    assert after["prediction_time"] == "2024-03-14T22:00:00"
    assert after["risk"] > before["risk"]
    assert after["risk"] == pytest.approx(predicted(model, record)["risk"].item())
    assert model.score(record | {"at": "13h"}) == model.score(usual(at="13h"))
    assert model.score(record | {"at": None})["prediction_time"] == "2024-03-14T21:30:00"


@pytest.mark.parametrize("zone", [None, UTC])
def test_a_stay_that_has_not_reached_its_prediction_time_is_too_early(model, zone):
    record = usual(events=[])
    record["stay"]["start"] = datetime.now(zone) - timedelta(hours=3)
    assert (model.score(record)["status"], model.score(record)["risk"]) == ("too_early", None)


def test_offsets_give_the_same_moments(model):
    record = with_event(time="2024-03-14T04:30-05:00") | {"at": "2024-03-15T08:00Z"}
    record["stay"]["start"] = "2024-03-14T09:00+01:00"
    assert model.score(record)["risk"] == model.score(usual())["risk"]


def test_contributions_are_those_of_predict(model):
    expected = predicted(model, usual(), explain=True)["contributions"][0].to_list()
    assert model.score(usual(), explain=True)["contributions"] == expected != []


def test_what_would_be_lost_in_silence_gets_a_note(model):
    assert model.score(usual())["notes"] == []
    misspelt = with_event(code="Lactate")
    misspelt["stay"]["agee"] = misspelt["stay"].pop("age")
    misspelt["events"] += usual()["events"]
    answer = model.score(misspelt)
    assert answer["unknown"] == ["agee", "Lactate"]
    assert answer["notes"] == [
        "The stay lacks 'age', so the model runs without. It has 'agee', which the model does not use.",
        "The model does not know 'Lactate', and leaves it out. Check the spelling.",
    ]
    assert "Check their times" in model.score(with_event(time="2023-03-14T09:30"))["notes"][-1]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ([], "record: It should be a valid dictionary"),
        ({"stay": {}}, "events: The model uses events"),
        (usual(event=[]), "event: There is no such key"),
        (with_event(valeu=1), r"events\[0\].valeu: There is no such key"),
        (with_event(time="14/03/2024"), r"events\[0\].time: '14/03/2024' is not a time"),
        (with_event(time="2024-03-14+01:00"), "is not a time"),
        (with_event(time="9999-12-31"), "is no real time"),
        (with_event(time=3), "needs a `time_unit`"),
        (with_event(time="2024-03-14T09:30Z"), "UTC offset"),
        (with_event(value="1,234"), r"events\[0\].value: .* decimals or for thousands"),
        (with_event(value=[1]), "must be a number, text"),
        (with_event(unit="kg"), r"events\[0\]: 'lactate' is measured in mmol/L"),
        (with_event(code="stay.age"), "belongs in `stay`"),
        (
            usual(events=[{"time": T0, "code": "x", "stay_id": n} for n in (1, 2)]),
            "another stay_id",
        ),
        (usual(stay={"start": 5}), "stay.start"),
        (usual(stay={"start": T0, "Age": 1, "age": 2}), "differ only in letter case"),
        (usual(at="soon"), "at: 'soon' is not a time"),
        (usual(events=usual()["events"] * 200_001), "events: List should have at most"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_a_bad_record_names_its_field_and_the_cause(model, record, message):
    with pytest.raises(crossward.InputError, match=message):
        model.score(record)


def test_the_example_fits_the_schema_and_is_scored_with_no_note(model):
    schema, example = json.loads(json.dumps([model.record_schema(), model.example_record()]))
    jsonschema.validate(example, schema)
    assert (model.score(example)["status"], model.score(example)["notes"]) == ("scored", [])
    assert {"age", "weight", "height"} <= schema["properties"]["stay"]["properties"].keys()
    assert "mmol/L" in schema["$defs"]["Event"]["properties"]["code"]["x-codes"]["lactate"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(with_event(valeu=1), schema)


def test_threads_get_their_own_answers(model):
    many = [with_event(value=0.5 + n / 50) for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model.score, many))
    assert answers == list(map(model.score, many))
    assert len({answer["risk"] for answer in answers}) > 20


def test_a_model_that_needs_no_network_scores_without_torch(tmp_path, monkeypatch):
    monkeypatch.setattr("crossward.fitting.selection.MOST_BLENDED", 1)
    model = trained(
        "recommended", methods=["recommended", "supervised", "additive"], training={"max_steps": 1}
    )
    assert [(weight, one.method) for weight, one in model.predictor.members][-1] == (
        0,
        "supervised",
    )
    model.save(tmp_path)
    script = "import crossward, sys; m = crossward.Model.load('.'); print(m.score(m.example_record(), explain=True)['status'], any(slow in sys.modules for slow in ('torch', 'sklearn', 'scipy.stats')))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() == [
        b"scored",
        b"False",
    ]
    assert (
        len(predicted(crossward.Model.load(tmp_path), usual(), embeddings=True)["embedding"][0])
        == 8
    )


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_an_input_from_the_hour_sees_the_hospitals_clock(zone):
    stays, events = cohort()
    stays = stays.with_columns(
        start=pl.col("start") - pl.duration(hours=5 * pl.col("died") * (pl.col("age") % 3).sign()),
        born=pl.date(1950, 1, 1),
    )
    derive = {
        "night": "EXTRACT(hour FROM start) < 7",
        "years": "EXTRACT(year FROM start) - EXTRACT(year FROM born)",
    }
    data = {"static": ["age", "night", "years"], "derive": derive, "timezone": zone}
    model = crossward.train(on_frames(stays, events, data))

    def answer(start, born="1950-01-01"):
        return model.score({"stay": {"start": start, "age": 60, "born": born}, "events": []})

    night, day = (answer(f"2024-03-14T0{hour}:00")["risk"] for hour in (3, 8))
    assert night > 2 * day
    assert answer("2024-03-14T03:00-04:00")["risk"] == night
    assert answer("2024-03-14T03:00-04:00", None)["status"] == "scored"
    assert answer(None)["risk"] < night
    assert any("lacks 'start'" in note for note in answer(None)["notes"])
    with pytest.raises(crossward.InputError, match="own UTC offset"):
        answer("2024-03-14T07:00Z")


def test_a_unit_that_was_declared_by_site_needs_a_known_site():
    stays, events = cohort()
    weight = 60 + 10 * pl.col("died") + pl.col("age") % 30
    stays = stays.with_columns(weight=pl.when(site="H0").then(weight * 2.20462).otherwise(weight))
    data = {"static": ["weight"], "units": {"weight": {"h0": "lb", "H1": "kg", "H2": "kg"}}}
    model = crossward.train(on_frames(stays, events, data))

    def risk(**stay):
        return model.score({"stay": stay, "events": []})["risk"]

    assert risk(site="H0", weight=176.37) == pytest.approx(
        risk(weight=80, weight_unit="kg"), abs=1e-4
    )
    for site in ("elsewhere", None):
        with pytest.raises(crossward.InputError, match="State its unit"):
            risk(site=site, weight=115)


def test_a_lookback_takes_the_events_of_an_earlier_stay():
    model = crossward.train(on_frames(*cohort(), task=MORTALITY | {"lookback": "30d"}))
    event = {"time": at(-100), "code": "lactate", "value": 9}
    risks = [
        model.score(
            {"stay": {"start": T0, "stay_id": "2", "age": 50, "sex": "F"}, "events": events}
        )["risk"]
        for events in ([], [event], [event | {"stay_id": "1"}])
    ]
    assert risks[0] != risks[1] == risks[2]

import json
import logging
import re
import sqlite3
import stat
from contextlib import closing
from datetime import timedelta

import polars as pl
import pytest
import schemathesis
from fastapi.testclient import TestClient
from fhir.resources.R4B.operationoutcome import OperationOutcome
from fhir.resources.R4B.riskassessment import RiskAssessment
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families

import crossward
from crossward.model.live.scorer import Scorer
from crossward.serve.app import create_app
from crossward.serve.gate import LARGEST_BODY
from helpers import SURVIVAL, cohort, followed, on_frames, on_table, write_study

TOKEN = "a-token-of-some-length"


def client_of(model, **options):
    return TestClient(create_app(model, **options), base_url="http://localhost")


@pytest.fixture(scope="module")
def client(model):
    with client_of(model) as own:
        yield own


def test_a_record_or_a_list_gets_the_answers_of_score(model, client):
    record = model.example_record()
    assert client.post("/score", json=record).json() == model.score(record)
    early = record | {"at": "3h"}
    reply = client.post("/score?explain=true", json=[record, early])
    assert reply.json() == [model.score(own, explain=True) for own in (record, early)]
    assert reply.headers["x-model-id"] == client.get("/health").json()["model_id"] == model.id


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (b"{", "body"),
        (b'{"stay": {"age": NaN}, "events": []}', "body"),
        (b"[" * 100_000, "body"),
        (b"[" + b"{}," * 1000 + b"{}]", "body"),
        (
            b'[{"stay": {}, "events": []}, {"stay": {}, "events": [{"code": "x", "time": "soon"}]}]',
            "[1].events[0].time",
        ),
        (
            b'{"stay": {}, "recordings": [{"kind": "text", "path": "notes.txt"}]}',
            "recordings[0].path",
        ),
    ],
    ids=range(6),
)
def test_bad_input_gets_422_with_the_field(body, field, model, client):
    reply = client.post("/score", content=body)
    assert (reply.status_code, reply.json()["field"], reply.json()["model_id"]) == (
        422,
        field,
        model.id,
    )


def test_a_large_body_gets_413_even_if_its_size_is_not_stated(client):
    assert client.post("/score", content=iter([b" " * LARGEST_BODY, b"{}"])).status_code == 413


def test_who_may_ask(model, client):
    record = model.example_record()
    for headers in ({"host": "example.org"}, {"sec-fetch-site": "cross-site"}):
        assert client.post("/score", json=record, headers=headers).status_code == 403
    guarded = client_of(model, token=TOKEN)
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Basic !"}):
        assert guarded.post("/score", json=record, headers=headers).status_code == 401
    assert [guarded.get(path).status_code for path in ("/metrics", "/openapi.json", "/health")] == [
        401,
        401,
        200,
    ]
    assert guarded.post(
        "/score", json=record, headers={"authorization": f"Bearer {TOKEN}"}
    ).is_success
    assert guarded.get("/docs", auth=("anyone", TOKEN)).is_success


def test_metrics_count_requests_and_answers(model):
    client = client_of(model)
    for body in ([model.example_record()] * 3, {}):
        client.post("/score", json=body)
    families = text_string_to_metric_families(client.get("/metrics").text)
    found = {(s.name, *sorted(s.labels.values())): s.value for own in families for s in own.samples}
    assert found["crossward_answers_total", "scored"] == 3
    assert found["crossward_requests_total", "/score", "422"] == 1
    assert found["crossward_request_seconds_count", "/score"] == 2


def test_a_fault_of_ours_quotes_no_record(model, monkeypatch, caplog):
    monkeypatch.setattr(Scorer, "when", lambda _, stay: int(stay.texts["subject_id"]))
    record = model.example_record()
    record["stay"]["subject_id"] = "Jane Doe"
    with caplog.at_level(logging.DEBUG):
        reply = client_of(model).post("/score", json=record)
    assert reply.status_code == 500
    assert "ValueError" in caplog.text
    assert "Jane" not in caplog.text + reply.text


def bundle_of(export, *subjects):
    lines = export.with_name("all.ndjson").read_text().splitlines()
    own = [json.loads(line) for line in lines if any(subject in line for subject in subjects)]
    return {"resourceType": "Bundle", "type": "collection", "entry": [{"resource": r} for r in own]}


def test_a_bundle_gets_a_risk_assessment_with_the_risk_of_predict(model, export, client):
    for row in crossward.predict(model, export).head(10).to_dicts():
        found = client.post("/fhir", json=bundle_of(export, row["subject_id"])).json()
        read = RiskAssessment.model_validate(found)
        assert (read.status, read.subject.reference) == ("final", f"Patient/{row['subject_id']}")
        assert found["prediction"][0]["probabilityDecimal"] == pytest.approx(
            100 * row["risk"], abs=1e-6
        )
        assert read.method.coding[0].code == model.id
    early = RiskAssessment.model_validate(
        client.post("/fhir?at=3h", json=bundle_of(export, "P0000")).json()
    )
    assert (early.status, early.prediction) == ("registered", None)


def test_each_horizon_is_a_prediction(export):
    model = crossward.train(
        on_table(followed().rename({"x": "age"}), SURVIVAL, {"static": ["age"]})
    )
    found = client_of(model).post("/fhir", json=bundle_of(export, "P0000")).json()
    outcomes = [own.outcome.text for own in RiskAssessment.model_validate(found).prediction]
    assert outcomes == ["relapse within 1y", "relapse within 5y"]


def test_a_bundle_that_is_unclear_or_partial_is_refused(export, client):
    two, broken = bundle_of(export, "P0000", "P0001"), bundle_of(export, "P0000")
    broken["entry"][2]["resource"]["valueQuantity"] = [4]
    paged = bundle_of(export, "P0000") | {"link": [{"relation": "next", "url": "page2"}]}
    for bundle, said in (
        (two, "several patients"),
        (broken, "entry[2].resource.valueQuantity"),
        (paged, "one page"),
    ):
        reply = client.post("/fhir", json=bundle)
        assert reply.status_code == 422
        assert said in OperationOutcome.model_validate(reply.json()).issue[0].diagnostics
    assert client.post("/fhir?encounter=7001", json=two).json()["subject"] == {
        "reference": "Patient/P0001"
    }


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/score", "/fhir"])
def test_requests_made_from_the_schema_draw_no_500(path, client):
    # Otherwise it spends its time on making texts and lists that are just over their limits.
    described = re.sub(
        r'"max(Length|Items|Properties)":\d+', r'"min\1":0', client.get("/openapi.json").text
    )
    operation, codes = schemathesis.openapi.from_dict(json.loads(described))[path]["POST"], set()
    modes = schemathesis.GenerationMode

    @settings(max_examples=60)
    @given(
        operation.as_strategy(generation_mode=modes.POSITIVE)
        | operation.as_strategy(generation_mode=modes.NEGATIVE)
    )
    def send(case):
        body = case.body if isinstance(case.body, bytes) else json.dumps(case.body, default=str)
        codes.add(code := client.post(path, params=case.query, content=body).status_code)
        assert code in (200, 422)

    send()
    assert 422 in codes


def places(value, path=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [own for key, item in items for own in [(*path, key), *places(item, (*path, key))]]


ODD = [
    None,
    "",
    " ",
    "x",
    "\0",
    "2024",
    "2024-02-30",
    "0001-01-01T00:00:00+23:59",
    "2999-12-31",
    "99y",
    -1,
    1e308,
    10**40,
    True,
    [],
    [None],
    {},
    {"a": 1},
]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/score", "/fhir"])
def test_sound_requests_with_parts_changed_draw_no_500(path, model, export, tmp_path):
    """What is made from the schema alone is seldom sound enough to get far."""
    sound = (
        model.example_record() | {"time_unit": "days"}
        if path == "/score"
        else bundle_of(export, "P0000")
    )
    sound |= {"entry": sound["entry"][:3]} if path == "/fhir" else {}
    client, codes = client_of(model, log_file=tmp_path / "log"), set()

    @settings(max_examples=400)
    @given(st.sampled_from(places(sound)), st.sampled_from(ODD))
    def send(place, odd):
        part = body = json.loads(json.dumps(sound))
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = odd
        codes.add(code := client.post(path, json=body).status_code)
        assert code in (200, 422)

    send()
    assert codes == {200, 422}


def as_records(stays, events):
    for stay in stays.select("subject_id", "stay_id", "start", "age", "sex").to_dicts():
        own = events.filter(subject_id=stay["subject_id"]).sort("time").to_dicts()
        yield json.loads(json.dumps({"stay": stay, "events": own}, default=str))


def test_the_log_gives_monitor_what_the_files_would(tmp_path):
    stays, events = cohort(400)
    model, log = crossward.train(on_frames(stays, events)), tmp_path / "served.log"
    late = pl.col("time") > stays["start"].min() + timedelta(days=150)
    events = events.remove(late, code="marker")
    records = list(as_records(stays, events))
    with client_of(model, log_file=log) as client:
        client.post("/score", json=[own | {"events": own["events"][:-2]} for own in records])
        client.post(
            "/score",
            json=[
                own | {"events": own["events"][4:]}
                for own in records[:300]
                if len(own["events"]) == 12
            ],
        )
        assert all(
            stat.S_IMODE(file.stat().st_mode) == 0o600 for file in tmp_path.glob("served.log*")
        )
    with client_of(model, log_file=log) as client:
        client.post(
            "/score",
            json=[own for n, own in enumerate(records) if n >= 300 or len(own["events"]) < 12],
        )
    study = crossward.study_from_frames(stays.drop("site"), events)
    assert_frame_equal(*(crossward.predict(model, own).drop("site") for own in (log, study)))
    alarms = crossward.monitor(model, log).alarms
    assert alarms == crossward.monitor(model, study).alarms
    assert "marker" in {alarm["what"] for alarm in alarms}

    stays.select("stay_id", "died", left="end").write_csv(tmp_path / "outcomes.csv")
    data = {
        "path": log.name,
        "join": {"file": "outcomes.csv", "by": "stay_id"},
        "columns": {"end": "left"},
    }
    found = crossward.monitor(
        model,
        write_study(tmp_path, None, data=data, task={"kind": "mortality", "predict_at": "24h"}),
    )
    assert "observed_over_expected" in {chart["figure"] for chart in found.charts}


def test_the_log_never_replaces_another_file(model, tmp_path):
    (other := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(crossward.InputError, match="will not be changed"):
        create_app(model, log_file=other)
    assert other.read_text() == "mine"


@pytest.mark.parametrize("data", [{"units": {"age": "months"}}, {"derive": {"age": "age / 12.0"}}])
def test_a_bundles_age_is_in_years_whatever_the_training_files_had(data, export):
    stays = cohort()[0].with_columns(age=12 * (pl.col("age") + 9 * pl.col("died")))
    model = crossward.train(on_frames(stays, None, data | {"static": ["age"]}))
    found = client_of(model).post("/fhir", json=bundle_of(export, "P0000")).json()
    expected = model.score({"stay": {"age": 12 * cohort()[0]["age"][0]}})["risk"]
    assert found["prediction"][0]["probabilityDecimal"] == pytest.approx(100 * expected)


def test_no_observation_of_a_bundle_is_lost_in_silence(export, client):
    def reply(change, path="/fhir"):
        bundle = bundle_of(export, "P0000")
        for entry in bundle["entry"][2:]:
            entry["resource"] = change(entry["resource"])
        return client.post(path, json=bundle).json()

    def by_encounter(own):
        return {n: v for n, v in own.items() if n != "subject"} | {
            "encounter": {"reference": "Encounter/7000"}
        }

    whole = reply(dict)
    assert reply(by_encounter) == whole
    assert reply(lambda own: {"resourceType": "DiagnosticReport", "contained": [own]}) == whole
    assert (
        "subject"
        in reply(lambda own: own | {"subject": {"reference": "urn:uuid:9"}})["issue"][0][
            "diagnostics"
        ]
    )
    assert "not about a patient" in str(
        reply(lambda own: own | {"subject": {"reference": "Group/1"}})["note"]
    )
    assert "no such option" in reply(dict, "/fhir?as_of=14h")["issue"][0]["diagnostics"]


def test_the_log_keeps_an_earlier_stays_events_once(tmp_path):
    task = {"kind": "mortality", "predict_at": "24h", "lookback": "30d"}
    model, log = crossward.train(on_frames(*cohort(), task=task)), tmp_path / "log"
    events = [{"time": f"2024-03-{day}T09:00", "code": "lactate", "value": 2.0} for day in (11, 21)]
    with client_of(model, log_file=log) as client:
        for stay, day in ((1, 11), (2, 21), (1, 11)):
            own = {"subject_id": "p", "stay_id": stay, "start": f"2024-03-{day}T08:00"}
            assert client.post("/score", json={"stay": own, "events": events[:stay]}).is_success
    with closing(sqlite3.connect(log)) as connection:
        assert connection.execute("SELECT COUNT(*) FROM events").fetchone() == (2,)

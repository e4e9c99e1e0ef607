import json
import os
import shutil

import polars as pl
import pytest

import crossward
from crossward import InputError
from helpers import QUICK, at, command, read, variant, write_study


@pytest.fixture(scope="module")
def model(finished):
    return finished / "model"


def new_stays(folder, ends, **columns):
    """Stays with no outcome, no task and one heart rate each."""
    ids = [f"n{number}" for number in range(len(ends))]
    stays = {
        "subject_id": ids,
        "start": at(0),
        "end": [at(end) for end in ends],
        "age": 70,
        "sex": "F",
    }
    events = {"subject_id": ids, "time": at(2), "code": "heart_rate", "value": 120}
    return write_study(folder, stays | columns, events)


@pytest.mark.slow
def test_a_model_loaded_in_a_new_process_gives_one_stay_the_same_risk_without_matplotlib(
    simulated, tmp_path
):
    trained = crossward.train(simulated, tmp_path / "model", method="practice_invariant")
    stay = crossward.predict(trained, simulated).filter(status="scored").row(7, named=True)

    def only(table):
        return table.filter(stay_id=stay["stay_id"])

    study = variant(simulated, tmp_path / "one", only, only)
    words = ["predict", tmp_path / "model", study, "--out", tmp_path / "risk.csv", "--embeddings"]
    done = command(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    (found,) = pl.read_csv(tmp_path / "risk.csv").to_dicts()
    assert done.returncode == 0
    assert found["risk"] == pytest.approx(stay["risk"], abs=1e-5)
    assert len(json.loads(found["embedding"])) == 8
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported & {"torch", "matplotlib"} == {"torch"}


def test_every_stay_gets_a_row_and_a_status(model, tmp_path):
    study = new_stays(tmp_path, [None, 10, 30])

    def statuses(**options):
        table = crossward.predict(model, study, **options)
        assert table["risk"].is_not_null().equals(table["status"] == "scored", check_names=False)
        return table["status"].to_list()

    assert statuses() == statuses(as_of=at(24)) == ["scored", "ended", "scored"]
    assert statuses(as_of="12h") == ["too_early", "ended", "too_early"]
    assert statuses(as_of=at(5), embeddings=True) == ["too_early"] * 3
    with pytest.raises(InputError, match="--as-of"):
        statuses(as_of="tomorrow")


def test_an_open_stay_is_too_early_for_a_discharge_model(simulated, tmp_path):
    study = variant(simulated, tmp_path, task={"kind": "readmission"})
    model, new = (
        crossward.train(study, tmp_path / "m", method="logistic"),
        new_stays(tmp_path / "new", [None, 30]),
    )
    assert crossward.predict(model, new)["status"].to_list() == ["too_early", "scored"]
    assert crossward.predict(model, new, as_of=at(29))["status"].to_list() == ["too_early"] * 2
    with pytest.raises(InputError, match="no embedding"):
        crossward.predict(model, new, embeddings=True)


def test_a_repeating_model_predicts_up_to_the_present(simulated, tmp_path):
    study = variant(
        simulated,
        tmp_path,
        task={"kind": "mortality", "predict_at": {"every": "48h"}, "lookback": "12h"},
    )
    model = crossward.train(study, tmp_path / "m", method="boosted_trees")
    table = crossward.predict(model, new_stays(tmp_path / "new", [None, 50]), as_of=at(100))
    assert table["prediction_time"].to_list() == [at(48), at(96), at(100), at(48), at(100)]
    assert table["status"].to_list() == ["scored"] * 4 + ["ended"]


def test_the_model_carries_its_input_definitions_but_not_the_criteria(tmp_path):
    n = range(200)
    stays = {
        "subject_id": n,
        "age": [20 + i % 70 for i in n],
        "ward": [i % 3 for i in n],
        "y": [int(i % 70 > 45 or i % 7 == 0) for i in n],
    }
    data = {
        "static": ["decades", "ward"],
        "derive": {"decades": "age / 10", "unused": "y"},
        "categorical": "ward",
        "missing": {"age": -1},
    }
    study = write_study(
        tmp_path, stays, data=data, task={"label": "y"}, include={"adult": "age > 25"}, **QUICK
    )
    model = crossward.train(study, tmp_path / "model", method="logistic")
    assert "unused" not in (tmp_path / "model" / "model.json").read_text()

    def risk(age):
        new = write_study(tmp_path / "new", {"subject_id": [1], "AGE": [age], "ward": [1.0]})
        return crossward.predict(model, new)["risk"].item()

    assert risk("> 89") == risk("89") > risk(None) == risk(-1) > risk(18)


def test_absent_and_new_inputs_are_counted(model, simulated, tmp_path, caplog):
    def rename(events):
        return events.with_columns(pl.col("code").replace("heart_rate", "pulse"))

    table = crossward.predict(
        model, variant(simulated, tmp_path, lambda s: s.drop("age", "died"), rename)
    )
    assert table["risk"].std() > 0.01
    for expected in (
        "lacks the columns for 'age'",
        "of the model's input: 'stay.age', 'heart_rate'",
        "does not know",
    ):
        assert expected in caplog.text


def test_almost_no_known_input_is_an_error_and_so_is_another_unit(model, simulated, tmp_path):
    study = variant(simulated, tmp_path, events=lambda e: e.with_columns(code="x" + pl.col("code")))
    with pytest.raises(InputError, match="almost none of the model's inputs"):
        crossward.predict(model, study)
    (tmp_path / "events.csv").unlink()
    with pytest.raises(InputError, match="no events table"):
        crossward.predict(model, study)

    def in_fahrenheit(unit):
        changed = {"value": 1.8 * pl.col("value") + 32, "unit": pl.lit(unit)}
        columns = {
            n: pl.when(code="temperature").then(new).otherwise(n) for n, new in changed.items()
        }
        return crossward.predict(
            model, variant(simulated, tmp_path, events=lambda e: e.with_columns(**columns))
        )

    with pytest.raises(InputError, match="Fahrenheit"):
        in_fahrenheit(None)
    assert (
        in_fahrenheit("degF")["risk"] - crossward.predict(model, simulated)["risk"]
    ).abs().max() < 1e-5


def test_text_stays_text_in_a_spreadsheet(model, tmp_path):
    study = new_stays(tmp_path, [30, 30], site=["=1+1", "-12"])
    for name in ("risks.csv", "risks.parquet"):
        crossward.predict(model, study, tmp_path / name)
    assert pl.read_csv(tmp_path / "risks.csv")["site"].to_list() == ["'=1+1", "-12"]
    assert pl.read_parquet(tmp_path / "risks.parquet")["site"].to_list() == ["=1+1", "-12"]


def test_only_our_own_files_are_replaced(model, simulated, tmp_path):
    study = new_stays(tmp_path, [30])
    for _ in range(2):
        crossward.predict(model, study, tmp_path / "risks.csv")
        crossward.train(simulated, tmp_path / "model", method="logistic")
    with pytest.raises(InputError, match="will not be replaced"):
        crossward.predict(model, study, tmp_path / "stays.csv")
    (tmp_path / "model" / "notes.txt").write_text("mine")
    for out in (tmp_path / "model", tmp_path / "stays.csv"):
        with pytest.raises(InputError, match="will not be replaced"):
            crossward.train(simulated, out, method="logistic")
    assert read(study, "stays")["age"].item() == 70


def test_a_damaged_or_newer_model_is_refused(model, simulated, tmp_path):
    with pytest.raises(InputError, match="not a crossward model"):
        crossward.predict(tmp_path, simulated)
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / "fitted.json").write_text("{}")
    with pytest.raises(InputError, match=r"fitted\.json is missing or damaged"):
        crossward.predict(copy, simulated)
    (copy / "model.json").write_text(
        json.dumps({"format": "crossward-model", "format_version": 99})
    )
    with pytest.raises(InputError, match="Upgrade crossward"):
        crossward.predict(copy, simulated)


def test_a_new_patient_needs_no_events_and_no_outcome_column(model, tmp_path):
    stays = {"subject_id": [1], "start": at(0), "age": 70}
    study = write_study(tmp_path, stays, "subject_id,time,code\n", {"columns": {"died": "expired"}})
    assert 0 < crossward.predict(model, study)["risk"].item() < 1

"""What a released crossward saved opens whole, and gives the same risks.

format1.tar.xz was written by commit 670f5e7, from simulated patients. In it, models/DATA-METHOD was
trained on DATA/study.yaml, and risks/DATA-METHOD.parquet is what `predict` then gave.
"""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal

import crossward
from helpers import ROOT, read
from records import assert_same, records

ARCHIVES = {
    "own": Path(__file__).with_name("format1.tar.xz"),
    "full": ROOT.parent / "shared" / "released" / "format1.tar.xz",
}


@pytest.fixture(scope="module", params=ARCHIVES)
def released(request, tmp_path_factory):
    if not (archive := ARCHIVES[request.param]).exists():
        pytest.skip("the full set of released models is absent")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder / "format1"


def test_models_give_the_same_risks_and_can_be_saved_again(released, tmp_path):
    saved = sorted((released / "risks").glob("*.parquet"))
    assert len(saved) >= 4
    for file in saved:
        expected = pl.read_parquet(file)
        study = released / file.stem.split("-")[0] / "study.yaml"
        model = crossward.Model.load(released / "models" / file.stem)
        model.save(tmp_path / file.stem)
        for one in (model, tmp_path / file.stem):
            got = crossward.predict(one, study).select(expected.columns)
            assert_frame_equal(got, expected, rel_tol=0, abs_tol=1e-5)
        assert model.about["outcome"] in model.card()
        assert model.explain()["importance"].max() > 0


def test_a_format_1_model_reads_new_spellings_and_gives_no_new_status(released):
    name, data = next(
        (n, d)
        for n, d in (("tables-supervised", "tables"), ("record-logistic", "record"))
        if (released / d).exists()
    )
    model, study = crossward.Model.load(released / "models" / name), released / data / "study.yaml"
    stays, events = read(study, "stays"), read(study, "events")
    usual = crossward.predict(model, study)["risk"]
    respelt = (
        pl.when(pl.col("sex").str.starts_with("F")).then(pl.lit("woman")).otherwise(pl.lit("man"))
    )
    assert crossward.predict(
        model, crossward.study_from_frames(stays.with_columns(sex=respelt), events)
    )["risk"].equals(usual)
    one = stays.filter(pl.col("end") > pl.col("start").dt.offset_by("2d")).head(1)
    hot = one.select("subject_id", time="start", code=pl.lit("temperature"), value=40.0)
    odd = crossward.predict(model, crossward.study_from_frames(one.with_columns(sex=9), hot))
    assert odd["status"].item() == "scored"
    with pytest.raises(crossward.InputError, match="Fahrenheit"):
        crossward.predict(model, crossward.study_from_frames(one, hot.with_columns(value=98.6)))


def test_results_open_as_their_report(released):
    results = crossward.Results(json.loads((released / "results" / "results.json").read_bytes()))
    page = results.report()
    assert results["verdict"]["headline"] in page
    for site in results["cohort"]["sites"]:
        assert site in page


def test_score_gives_the_released_risks(released):
    for file in sorted((released / "risks").glob("*.parquet")):
        model, folder = (
            crossward.Model.load(released / "models" / file.stem),
            released / file.stem.split("-")[0],
        )
        if not (folder / "stays.csv").exists():  # a database's tables
            continue
        tables = {
            name: pl.read_csv(folder / f"{name}.csv", infer_schema=False)
            for name in ("stays", "events", "recordings")
            if (folder / f"{name}.csv").exists()
        }
        key = "stay_id" if "stay_id" in tables["stays"].columns else "subject_id"
        for row in pl.read_parquet(file).head(6).to_dicts():
            own = {
                name: table.filter(**{key: row[key]}).to_dicts() for name, table in tables.items()
            }
            for recording in own.get("recordings", ()):
                recording["path"] = recording["path"] and str(folder / recording["path"])
            record = {"stay": own.pop("stays")[0], **own}
            if (
                assert_same(model, record) is None
            ):  # alone, a far value refuses its stay in format 1
                continue
            answer = model.score(record)
            assert answer["status"] == row["status"]
            assert answer["risk"] == pytest.approx(row["risk"], abs=1e-5)


def test_score_and_predict_agree_on_a_released_model(released):
    model = crossward.Model.load(min((released / "models").glob("[rt]*")))
    stay = {
        "age": [40, 85, None],
        "sex": ["F", "man", 9],
        "pathway": ["emergency", "new"],
        "comorbidities": [0, 3],
    }
    cells = {
        "temperature": ([36.5, 39, 98.6], [None, "degF"]),
        "lactate": ([1, 4], [None, "kg"]),
        "new": ([1], [None]),
    }
    statuses = set()
    given(records(stay, cells))(lambda record: statuses.add(assert_same(model, record)))()
    assert {"scored", None} <= statuses

import json

import meds
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import crossward
from crossward import InputError, load_study
from crossward.api.prepare import prepare
from helpers import QUICK, cohort_of, predictions, read, rewrite, variant, write_study
from writers import write_fhir, write_omop

METHODS = ["practice_invariant", "logistic"]
TASKS = {
    "mortality": {"kind": "mortality", "predict_at": "24h"},
    "readmission": {"kind": "readmission"},
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    study = crossward.simulate(tmp_path_factory.mktemp("small"), hospitals=2, subjects=90)
    return rewrite(study, data={"static": ["sex"]}, methods=METHODS, **QUICK)


def risks(study, out):
    crossward.run(study, out)
    return predictions(out).select("method", "held_out", "site", "prediction_time", "label", "risk")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_one_cohort_gives_the_same_risks_in_every_format(small, tmp_path, task):
    study = variant(small, tmp_path / "tables", task=TASKS[task])
    expected, tables = risks(study, tmp_path / "out"), (read(study, "stays"), read(study, "events"))
    assert risks(crossward.convert(study, tmp_path / "meds"), tmp_path / "meds-out").equals(
        expected
    )
    other = {
        "mortality": {"omop": "csv", "fhir": False},
        "readmission": {"omop": "parquet", "fhir": True},
    }[task]
    for name, write in (("omop", write_omop), ("fhir", write_fhir)):
        data = {
            "format": name,
            "path": f"../{name}",
            "midnight": "exact",
            "codes": write(*tables, tmp_path / name, other[name]),
        }
        assert risks(
            variant(study, tmp_path / f"{name}-study", data=data), tmp_path / f"{name}-out"
        ).equals(expected), name


def test_converted_data_labels_and_predictions_are_valid_meds(small, tmp_path):
    crossward.run(small, tmp_path / "run", methods=["logistic"])
    out = crossward.convert(
        small, tmp_path / "meds", predictions=tmp_path / "run" / "predictions.parquet"
    ).parent
    for schema, name in (
        (meds.DataSchema, "data/0.parquet"),
        (meds.LabelSchema, "labels/0.parquet"),
        (meds.CodeMetadataSchema, meds.code_metadata_filepath),
        (meds.SubjectSplitSchema, meds.subject_splits_filepath),
    ):
        schema.validate(pq.read_table(out / name))
    meds.DatasetMetadataSchema.validate(
        json.loads((out / meds.dataset_metadata_filepath).read_text())
    )
    events, ids = (
        pl.read_parquet(out / name) for name in ("data/0.parquet", "metadata/subject_ids.parquet")
    )
    assert events.equals(events.sort("subject_id", "time", maintain_order=True))
    assert set(ids["source_subject_id"]) == set(read(small, "stays")["subject_id"])

    written = pq.read_table(out / "predictions" / "logistic_seed0.parquet")
    meds.LabelSchema.validate(written.select(range(3)))
    assert [str(field.type) for field in written.schema][3:] == ["bool", "float"]
    external = predictions(tmp_path / "run").filter(split="external")
    assert written["predicted_boolean_probability"].to_pylist() == pytest.approx(
        external["risk"].to_list()
    )
    with pytest.raises(InputError, match="does not match"):
        crossward.convert(
            variant(small, tmp_path / "other", task=TASKS["readmission"]),
            out,
            predictions=tmp_path / "run" / "predictions.parquet",
        )
    with pytest.raises(InputError, match="own data"):
        crossward.convert(out / "study.yaml", out)


def test_stays_with_no_dates_keep_their_own_events_in_meds(tmp_path):
    stays = {
        "subject_id": [7, 7, -3],
        "stay_id": list("abc"),
        "y": [0, 1, 0],
        "age": ["> 89", "50", "NA"],
    }
    events = {
        "subject_id": 7,
        "stay_id": ["a", "b"],
        "time": [1, 2],
        "code": "x",
        "value": ["<0.1", "high"],
    }
    study = write_study(
        tmp_path,
        stays,
        events,
        {"time_unit": "hours", "static": "age"},
        task={"label": "y", "predict_at": "5h"},
    )
    before, after = cohort_of(study), cohort_of(crossward.convert(study, tmp_path / "meds"))
    assert after.examples.inputs.equals(before.examples.inputs)
    assert after.labelled["subject_id"].equals(before.labelled["subject_id"])


@pytest.mark.parametrize(
    "data",
    [
        {"static": ["Unit", "time", "code"], "categorical": ["code"]},
        {"static": ["z", "time"], "derive": {"z": "creatinine + code", "time": "time / 2 + 1"}},
        {"static": ["time", "code"], "levels": {"code": {"0": "1", "1": "2", "2": "0"}}},
        {"static": ["time", "creatinine"], "units": {"creatinine": "umol/L"}},
        {
            "static": ["code", "time"],
            "units": {"time": {"A": "cm", "B": "mm", "C": "cm"}},
        },
    ],
)
def test_a_model_gives_converted_data_the_risks_of_the_original(data, tmp_path, caplog):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 300))
    stays = {"subject_id": range(300), "site": list("ABC") * 100, "y": a + b + c > noise}
    stays |= {"Unit": np.where(a > 0, "icu", "ward"), "time": b, "code": (a > 0) * 1 + (c > 0)}
    stays = pl.DataFrame(stays | {"creatinine": 90 + 15 * c})
    study = crossward.study_from_frames(stays, data=data, task={"label": "y"}, subgroups=["Unit"])
    converted, model = crossward.convert(study, tmp_path), crossward.train(study, method="logistic")
    caplog.clear()
    first, second = (crossward.predict(model, own).sort("stay_id") for own in (study, converted))
    assert first["risk"].to_numpy() == pytest.approx(second["risk"].to_numpy(), abs=1e-6)
    assert not [own for own in caplog.records if own.levelname == "WARNING"]
    before, after = (prepare(own).cohort.examples.inputs for own in (study, load_study(converted)))
    assert after.equals(before)


def as_workbook(folder, tables):
    with xlsxwriter.Workbook(folder / "book.xlsx") as book:
        for name, table in tables.items():
            table.write_excel(book, name, position="B3")
            book.get_worksheet_by_name(name).write("A1", "Extract for the study")
    return {"stays": "book.xlsx#stays", "events": "book.xlsx#events"}


def a_folder_each(folder, tables):
    for (site,), stays in tables["stays"].group_by("site"):
        (folder / site).mkdir()
        stays.drop("site").write_parquet(folder / site / "stays.parquet")
        tables["events"].join(stays, on="stay_id", how="semi").write_csv(
            folder / site / "events.tsv", separator="\t"
        )
    return {}


def a_file_each(folder, tables):
    for (site,), stays in tables["stays"].group_by("site"):
        stays.drop("site").write_csv(folder / f"stays_{site}.csv")
        tables["events"].join(stays, on="stay_id", how="semi").write_csv(
            folder / f"events_{site}.csv"
        )
    return {"stays": "stays_*.csv", "events": "events_*.csv"}


def continental(folder, tables):
    for name, table in tables.items():
        text = table.rename(str.upper).write_csv(
            separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M"
        )
        (folder / f"{name}.csv").write_bytes(f"Auszug;März\r\n\r\n{text}".encode("cp1252"))
    return {}


def wide_and_joined(folder, tables):
    events = tables["events"].with_row_index()
    vital = pl.col("code").is_in(["heart_rate", "temperature"])
    events.filter(vital).pivot("code", index=["index", "stay_id", "time"], values="value").drop(
        "index"
    ).write_csv(folder / "vitals.csv")
    events.filter(~vital).with_columns(code="L_" + pl.col("code")).write_csv(folder / "labs.csv")
    events.filter(~vital).select(code="l_" + pl.col("code"), name="code").write_csv(
        folder / "map.csv"
    )
    tables["stays"].drop("sex").write_csv(folder / "stays.csv")
    tables["stays"].select(mrn="subject_id", sex="sex").unique().write_csv(folder / "people.csv")
    return {
        "events": ["labs.csv", {"file": "vitals.csv", "wide": "*"}],
        "codes": "map.csv",
        "join": {"file": "people.csv", "by": {"subject_id": "mrn"}},
    }


@pytest.mark.parametrize(
    "save", [as_workbook, a_folder_each, a_file_each, continental, wide_and_joined]
)
def test_each_way_of_saving_the_tables_gives_the_same_cohort(small, tmp_path, save):
    data = save(tmp_path, {name: read(small, name) for name in ("stays", "events")})
    found = cohort_of(
        write_study(tmp_path, None, data=data | {"static": "sex"}, task=TASKS["mortality"])
    ).examples
    expected = cohort_of(small).examples
    assert found.inputs.equals(expected.inputs)
    assert found.rows.drop("source", "true_risk").equals(expected.rows.drop("source", "true_risk"))

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import crossward
from crossward import InputError
from helpers import predictions


@pytest.fixture(scope="module")
def vendor():
    """Right at A, twice too high in odds at B, and a third site. Useless for children."""
    random, n = np.random.default_rng(0), 6000
    site, age = random.choice(list("ABC"), n), random.integers(1, 90, n)
    true = expit(random.normal(-2, 1.2, n))
    risk = np.where(age < 20, random.permutation(true), expit(logit(true) + 0.7 * (site == "B")))
    return pl.DataFrame(
        {
            "site": site,
            "subject_id": [f"id{k}" for k in range(n)],
            "label": (random.random(n) < true).astype(int),
            "risk": risk.round(5),
            "age": age,
            "group": np.where(np.arange(n) < 3, "rare-group", np.where(age < 20, "child", "adult")),
        }
    )


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr("crossward.evaluation.scoring.RESAMPLES", 50)


def test_a_vendors_score_is_judged(vendor):
    results = crossward.evaluate(vendor.to_pandas(), subgroups=["group", "age"], thresholds=[0.2])
    detail, b = results["detail"]["Predictions"], vendor.filter(site="B")
    scored = results["scores"]["Predictions"]["sites"]["B"]["external"]["auroc"]["value"]
    assert scored == pytest.approx(roc_auc_score(b["label"], b["risk"]))
    ratio = detail["sites"]["B"]["observed_over_expected"]["value"]
    assert ratio == pytest.approx(b["label"].sum() / b["risk"].sum())
    assert "too high at 'B':" in results["verdict"]["points"][0]
    alerts = vendor.filter(pl.col("risk") >= 0.2)
    assert detail["thresholds"][0]["figures"]["ppv"]["value"] == pytest.approx(
        alerts["label"].mean()
    )
    child, adult = (detail["subgroups"]["group"][name]["auroc"] for name in ("child", "adult"))
    assert child["low"] < 0.5 < child["high"] < adult["low"]
    assert len(detail["subgroups"]["age"]) == 4
    assert detail["summary"]["auroc"]["next"]["low"] < detail["summary"]["auroc"]["low"]
    assert "rare-group" not in json.dumps(results) + results.report()


def test_the_outcomes_still_needed_give_a_useful_interval(vendor):
    rows = vendor.filter(site="A")
    few = rows.head(250)
    needed = crossward.evaluate(few)["detail"]["Predictions"]["more_outcomes"]["A"]["auroc"]
    enough = rows.filter(pl.col("label").cum_sum() <= few["label"].sum() + needed)
    auroc = crossward.evaluate(enough)["detail"]["Predictions"]["sites"]["A"]["auroc"]
    assert auroc["high"] - auroc["low"] == pytest.approx(0.1, abs=0.02)


def test_a_file_as_people_save_it_gives_the_same_results(vendor, tmp_path):
    rows = vendor.head(600).drop("age", "group")
    saved = rows.reverse().select(
        Site="site",
        Label=pl.col("label").replace_strict({0: "No", 1: "YES"}),
        RISK=pl.format("{}%", (100 * pl.col("risk")).round(3)).str.replace(".", ",", literal=True),
        **{"Subject ID": "subject_id"},
    )
    (tmp_path / "scores.csv").write_text("Vendor export\n\n" + saved.write_csv(separator=";"))
    clean, other = (
        crossward.evaluate(p)["scores"]["Predictions"]["external"]
        for p in (rows, tmp_path / "scores.csv")
    )
    for name in ("auroc", "brier"):
        assert other[name]["low"] == pytest.approx(clean[name]["low"])


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("risk", "1.2", "row 7 .* '1.2' for risk"),
        ("risk", "-0.1", "row 7 .* '-0.1' for risk"),
        ("risk", "inf", "row 7 .* 'inf' for risk"),
        ("risk", "high", "row 7 .* 'high' for risk"),
        ("risk", "<0.01", "row 7 .* '<0.01' for risk"),
        ("label", "2", "row 7 .* '2' for label"),
        ("label", "0.5", "row 7 .* '0.5' for label"),
        ("subject_id", None, "row 7 .* a blank for subject_id"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row_and_value(vendor, tmp_path, column, cell, message):
    rows = vendor.head(50).cast(pl.String)
    rows[6, column] = cell
    with pytest.raises(InputError, match=message):
        crossward.evaluate(rows, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tables_that_would_mislead_are_refused(vendor):
    rows = vendor.head(300).with_columns(stay_id="subject_id", method=pl.lit("a"))
    for table, message in (
        (pl.concat([rows, rows.head(1)]), "more than once"),
        (pl.concat([rows, rows.head(200).with_columns(method=pl.lit("b"))]), "same rows"),
        (rows.drop("label"), "--study"),
        (rows.with_columns(pl.col("risk") * 100), "from 0 to 1"),
    ):
        with pytest.raises(InputError, match=message):
            crossward.evaluate(table)
    with pytest.raises(InputError, match="thresholds"):
        crossward.evaluate(rows, thresholds=[20])


@pytest.mark.draws
def test_unknown_labels_are_counted_and_tiny_sites_are_hidden(vendor):
    number = pl.int_range(pl.len())
    rows = vendor.head(900).with_columns(
        label=pl.when(number >= 90).then("label"),
        site=pl.when(number < 897).then("site").otherwise(pl.lit("tiny")),
    )
    results = crossward.evaluate(rows)
    assert sum(results["left_out"]["No label"].values()) == 90
    assert results["cohort"]["sites"]["tiny"]["rows"] is None
    assert "tiny" not in results["detail"]["Predictions"]["sites"]
    assert "too few outcomes" in crossward.evaluate(rows.with_columns(label=0)).report()


def test_a_runs_predictions_give_the_runs_figures(finished):
    theirs = json.loads((finished / "results.json").read_text())
    ours = crossward.evaluate(predictions(finished))
    assert ours["cohort"]["sites"] == theirs["cohort"]["sites"]
    for method, scores in theirs["scores"].items():
        for split in ("internal", "external"):
            assert ours["scores"][method][split]["auroc"]["value"] == pytest.approx(
                scores[split]["auroc"]["value"]
            )
        assert ours["detail"][method]["summary"]["slope"]["low"] == pytest.approx(
            theirs["detail"][method]["summary"]["slope"]["low"]
        )


def test_labels_can_come_from_a_study(finished, simulated, tmp_path):
    risks = crossward.predict(finished / "model", simulated, tmp_path / "risks.csv")
    results = crossward.evaluate(tmp_path / "risks.csv", study=simulated, subgroups=["sex"])
    assert (
        results["cohort"]["sites"]
        == json.loads((finished / "results.json").read_text())["cohort"]["sites"]
    )
    assert list(results["detail"]["Predictions"]["subgroups"]["sex"]) == ["F", "M"]
    with pytest.raises(InputError, match="match no"):
        crossward.evaluate(
            risks.with_columns(pl.col("prediction_time").dt.offset_by("1h")), study=simulated
        )


def test_another_commands_report_is_not_replaced(finished, vendor):
    with pytest.raises(InputError, match="not written by `crossward evaluate`"):
        crossward.evaluate(vendor, finished)

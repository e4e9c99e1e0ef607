import json
import re
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import crossward
from crossward import InputError
from crossward.cohort.folds import outer_folds
from crossward.fitting import steps
from crossward.methods.registry import DEFAULT
from crossward.outputs import OutputFolder, checksum, files_under
from helpers import QUICK, cohort_of, hold_out_only, predictions, read, variant, write_study


@pytest.fixture
def fits(monkeypatch):
    """The methods that are fitted to folds, in order."""
    made, score_fold = [], steps.score_fold

    def counted(fit, *arguments, **options):
        made.append(fit.predictor.method)
        return score_fold(fit, *arguments, **options)

    monkeypatch.setattr(steps, "score_fold", counted)
    return made


def test_the_outputs_keep_the_contract(finished):
    table = predictions(finished)
    assert table.columns == [
        "method",
        "seed",
        "held_out",
        "split",
        "subject_id",
        "stay_id",
        "site",
        "prediction_time",
        "label",
        "risk",
    ]
    assert ((table["split"] == "external") == (table["site"] == table["held_out"])).all()
    assert table["risk"].is_between(0, 1).all()


@pytest.fixture(scope="module")
def two_seeds(simulated, tmp_path_factory):
    out = tmp_path_factory.mktemp("two_seeds")
    return crossward.run(simulated, out, methods=["boosted_trees", "logistic"], seeds=2), out


@pytest.mark.parametrize("split", ["internal", "external"])
def test_scores_are_means_over_sites_and_seeds(two_seeds, split):
    results, out = two_seeds
    expected = {}
    for (method, seed), rows in predictions(out).filter(split=split).group_by("method", "seed"):
        parts = rows.partition_by("held_out", "site")
        expected[method, seed] = np.mean([roc_auc_score(p["label"], p["risk"]) for p in parts])
    trees = [expected["boosted_trees", seed] for seed in (0, 1)]
    found = results["scores"]["boosted_trees"][split]["auroc"]
    assert (found["value"], found["seed_sd"]) == pytest.approx(
        (np.mean(trees), np.std(trees, ddof=1))
    )
    (paired,) = (d["auroc"]["value"] for d in results["differences"] if d["split"] == split)
    assert paired == pytest.approx(np.mean(trees) - expected["logistic", 0])
    assert results == json.loads((out / "results.json").read_text())


def test_events_just_after_the_prediction_time_move_no_risk(simulated, finished, tmp_path):
    dying = read(simulated, "stays").filter(died=1)
    time = pl.col("start") + timedelta(hours=24, seconds=1)
    late = [
        dying.select(
            "subject_id", "stay_id", time=time, code=pl.lit(code), value=300.0, unit=pl.lit("degF")
        )
        for code in ("temperature", "last_rites")
    ]
    crossward.run(
        variant(simulated, tmp_path, events=lambda events: pl.concat([events, *late])),
        tmp_path / "out",
    )
    assert predictions(tmp_path / "out").equals(predictions(finished))


def test_flipping_the_held_out_sites_labels_moves_none_of_that_folds_risks(
    simulated, finished, tmp_path, monkeypatch
):
    hold_out_only("Hospital 2", monkeypatch)

    def flip(stays):
        stays = stays.filter(pl.col("end") != pl.col("start") + timedelta(hours=24))
        return stays.with_columns(
            died=pl.when(site="Hospital 2").then(1 - pl.col("died")).otherwise("died")
        )

    crossward.run(variant(simulated, tmp_path, flip), tmp_path / "out")
    before, after = (
        predictions(out).filter(held_out="Hospital 2") for out in (finished, tmp_path / "out")
    )
    assert not before["label"].equals(after["label"])
    assert before["risk"].equals(after["risk"])


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_leaves_earlier_outputs_whole(
    simulated, finished, tmp_path, monkeypatch, fits
):
    crossward.run(simulated, tmp_path, methods=["logistic"])
    earlier = (tmp_path / "report.html").read_bytes()
    counted = steps.score_fold

    def interrupted(*arguments, **options):
        if len(fits) == 7:
            raise KeyboardInterrupt
        return counted(*arguments, **options)

    monkeypatch.setattr(steps, "score_fold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        crossward.run(simulated, tmp_path)
    assert (tmp_path / "report.html").read_bytes() == earlier
    monkeypatch.setattr(steps, "score_fold", counted)
    crossward.run(simulated, tmp_path)
    assert len(fits) == 3 * len(DEFAULT)  # none was made twice
    assert predictions(tmp_path).equals(predictions(finished))


@pytest.mark.slow
def test_nothing_stale_is_reused(simulated, tmp_path, fits):
    def refitted(**changes):
        fits.clear()
        crossward.run(
            variant(simulated, tmp_path / "data", **changes),
            tmp_path / "out",
            methods=["logistic", "boosted_trees"],
        )
        return sorted(set(fits))

    def one_value(stays):
        return stays.with_columns(age=pl.col("age") + (pl.col("stay_id") == first))

    first = cohort_of(simulated).labelled["stay_id"][0]
    assert refitted() == ["boosted_trees", "logistic"]
    assert refitted(name="renamed") == []
    assert refitted(trees={"leaves": 3, "max_trees": 20}) == ["boosted_trees"]
    assert refitted(stays=one_value) == ["boosted_trees", "logistic"]


@pytest.mark.parametrize("name", ["report.html", "model/notes.txt"])
def test_a_file_that_is_not_ours_is_never_replaced(simulated, finished, tmp_path, name):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / name).write_text("mine")
    before = {file: checksum(file) for file in files_under(out)}
    with pytest.raises(InputError, match="will not be replaced"):
        crossward.run(simulated, out)
    assert {file: checksum(file) for file in files_under(out)} == before


def test_a_folder_in_use_is_refused(simulated, tmp_path):
    with OutputFolder(tmp_path, [], "run").locked(), pytest.raises(InputError, match="Another run"):
        crossward.run(simulated, tmp_path)


def table_of(sizes, seed=0):
    """A stays table alone, with this many stays at each site."""
    random = np.random.default_rng(seed)
    site = np.repeat(list(sizes), list(sizes.values()))
    x = random.normal(size=len(site))
    return pl.DataFrame(
        {
            "subject_id": range(len(site)),
            "site": site,
            "x": x,
            "y": x + random.normal(size=len(site)) > 1,
        }
    )


def run_table(folder, stays, **keys):
    study = write_study(folder, stays, data={"static": "x"}, task={"label": "y"}, **QUICK | keys)
    return crossward.run(study, folder / "out")


@pytest.mark.draws
@pytest.mark.slow
def test_sites_with_no_outcomes_or_a_handful_are_marked(tmp_path):
    stays = table_of({"a": 300, "b": 300, "none": 30, "few": 31})
    stays = stays.with_columns(
        y=pl.when(pl.col("subject_id") < 600).then("y").otherwise(pl.col("subject_id") > 658)
    )
    results = run_table(tmp_path, stays, methods=["practice_invariant"])
    found = results["scores"]["practice_invariant"]
    assert found["sites"]["none"]["external"]["auroc"]["value"] is None
    assert found["sites"]["few"]["external"]["auroc"]["low"] is None
    assert found["external"]["sites"] == ["a", "b"]
    assert results["cohort"]["sites"]["few"]["outcomes"] is None
    assert "too few outcomes: 'few', 'none'" in (" ".join(results["verdict"]["cautions"]))


@pytest.mark.draws
@pytest.mark.slow
def test_hundreds_of_sites_are_grouped_into_folds(tmp_path):
    stays = table_of({f"h{number}": 8 for number in range(200)})
    with pytest.raises(InputError, match="folds: 5"):
        run_table(tmp_path, stays)
    results = run_table(
        tmp_path, stays, folds=3, methods=["practice_invariant"], objective={"fade": False}
    )
    external = predictions(tmp_path / "out").filter(split="external")
    assert external.select("site", "held_out").n_unique() == 200
    assert results["cohort"]["fold_of"] == dict(external.select("site", "held_out").rows())
    assert len(results["cohort"]["sites"]) == 200
    summary = results["detail"]["practice_invariant"]["summary"]
    assert summary["observed_over_expected"]["sites"] == 200
    assert f"AUROC of {summary['auroc']['value']:.3f}" in results["verdict"]["points"][0]
    assert all(fit["acted"]["invariant_risk"] > 0.9 for fit in results["fits"])


@pytest.mark.draws
@pytest.mark.slow
def test_with_folds_every_figure_is_by_site(tmp_path):
    stays = table_of({f"h{number:02}": 150 for number in range(32)})
    stays = stays.with_columns(y=pl.col("y") | ((pl.col("site") == "h07") & (pl.col("x") > -0.5)))
    results = run_table(tmp_path, stays, folds=2, methods=["logistic"])
    external = predictions(tmp_path / "out").filter(split="external")
    for (site,), rows in external.group_by("site"):
        scored = results["scores"]["logistic"]["sites"][site]["external"]["auroc"]["value"]
        assert scored == pytest.approx(roc_auc_score(rows["label"], rows["risk"]))
        ratio = results["detail"]["logistic"]["sites"][site]["observed_over_expected"]["value"]
        assert ratio == pytest.approx(rows["label"].sum() / rows["risk"].sum())
        assert results["cohort"]["sites"][site]["outcomes"] == rows["label"].sum()
    auprc = results["scores"]["logistic"]["external"]["auprc"]
    assert (auprc["low"] + auprc["high"]) / 2 == pytest.approx(auprc["value"], abs=0.003)
    assert "too low at 'h07'" in " ".join(results["verdict"]["points"])
    assert re.search(r">h07</text>", (tmp_path / "out" / "report.html").read_text())
    assert "<td>h07</td>" in (tmp_path / "out" / "model" / "model_card.html").read_text()


@pytest.mark.draws
@pytest.mark.slow
def test_one_hospital_gives_internal_validation_and_says_so(tmp_path):
    stays = table_of({"only": 600})
    with pytest.raises(InputError, match="hold_out: none"):
        run_table(tmp_path, stays)
    results = run_table(tmp_path, stays, hold_out="none")
    assert set(predictions(tmp_path / "out")["split"]) == {"internal"}
    said = " ".join(results["verdict"]["cautions"] + results["verdict"]["points"])
    for expected in (
        "internal validation only",
        "Invariance is then undefined",
        "units or years",
        "not tested",
    ):
        assert expected in said


def test_a_site_too_small_to_train_on_is_refused_before_any_fit(tmp_path, fits):
    with pytest.raises(InputError, match="Too little is left to train on without 'a'"):
        run_table(tmp_path, table_of({"a": 300, "b": 1}))
    assert not fits


def test_a_calendar_hold_out_trains_on_the_past_only(simulated, tmp_path):
    study = variant(
        simulated, tmp_path, hold_out="year", environment="site", task={"kind": "readmission"}
    )
    rows = cohort_of(study).labelled
    folds = outer_folds(rows, "year", calendar=True)
    assert [fold.held_out for fold in folds] == ["2020", "2021", "2022"]
    for fold in folds:
        seen, external = rows.filter(fold.seen), rows.filter(fold.external)
        assert seen["prediction_time"].max() + timedelta(days=30) < external["start"].min()
        assert not set(seen["subject"]) & set(external["subject"])
    results = crossward.run(study, tmp_path / "out", methods=["logistic"])
    assert results["scores"]["logistic"]["external"]["sites"] == ["2020", "2021", "2022"]


@pytest.mark.draws
def test_a_few_test_subjects_give_a_wide_interval(tmp_path):
    results = run_table(tmp_path, table_of({"only": 120}), hold_out="none", methods=["logistic"])
    auroc = results["scores"]["logistic"]["internal"]["auroc"]
    assert auroc["high"] - auroc["low"] > 0.3
